-- How often a model was sent a kind of cut, and how often it asked for the rest. `at` is the start of a day.
CREATE TABLE recall_counts (
    at BIGINT NOT NULL,
    model TEXT NOT NULL,
    kind TEXT NOT NULL,
    cuts BIGINT NOT NULL,
    recalls BIGINT NOT NULL,
    recalled_bytes BIGINT NOT NULL,
    PRIMARY KEY (at, model, kind)
);
