-- Times are milliseconds since the Unix epoch, and money is in dollars.
CREATE TABLE format (version BIGINT NOT NULL, secret BYTEA NOT NULL);

-- At `point` in a history, `subject` took `form`. A null form means that it is sent whole.
CREATE TABLE journal (
    point BYTEA NOT NULL,
    subject BYTEA NOT NULL,
    form BYTEA,
    decided_at BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    PRIMARY KEY (point, subject)
);
CREATE INDEX journal_by_subject ON journal (subject);

-- Originals, compressed with zstd.
CREATE TABLE archive (id TEXT PRIMARY KEY, used_at BIGINT NOT NULL, size BIGINT NOT NULL, body BYTEA NOT NULL);

-- The provider's token counts are null where it reported none.
CREATE TABLE requests (
    at BIGINT NOT NULL,
    conversation TEXT NOT NULL,
    session TEXT NOT NULL,
    model TEXT NOT NULL,
    status BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    tokens_before BIGINT NOT NULL,
    tokens_after BIGINT NOT NULL,
    cached_tokens BIGINT,
    written_tokens BIGINT,
    new_tokens BIGINT,
    output_tokens BIGINT,
    cost DOUBLE PRECISION NOT NULL,
    saved DOUBLE PRECISION NOT NULL,
    batches BIGINT NOT NULL,
    recalls BIGINT NOT NULL
);
CREATE INDEX requests_by_time ON requests (at);
CREATE INDEX requests_by_conversation ON requests (conversation, at);

-- Each decision's share of a request's saving.
CREATE TABLE savings (
    at BIGINT NOT NULL,
    conversation TEXT NOT NULL,
    model TEXT NOT NULL,
    decision TEXT NOT NULL,
    tokens BIGINT NOT NULL,
    saved DOUBLE PRECISION NOT NULL
);
CREATE INDEX savings_by_time ON savings (at);

-- `original` is an id in the archive, and `sent` is compressed with zstd.
CREATE TABLE rewrites (
    id TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    conversation TEXT NOT NULL,
    decision TEXT NOT NULL,
    applied BIGINT NOT NULL,
    label TEXT NOT NULL,
    reason TEXT NOT NULL,
    tokens_before BIGINT NOT NULL,
    tokens_after BIGINT NOT NULL,
    original TEXT,
    sent BYTEA
);
CREATE INDEX rewrites_by_time ON rewrites (at);
CREATE INDEX rewrites_by_conversation ON rewrites (conversation, at);

-- `asker` is a decision or a tool, and `question` a topic and its version.
CREATE TABLE judgments (
    at BIGINT NOT NULL,
    conversation TEXT NOT NULL,
    asker TEXT NOT NULL,
    question TEXT NOT NULL,
    model TEXT NOT NULL,
    milliseconds DOUBLE PRECISION NOT NULL,
    tokens BIGINT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    outcome TEXT NOT NULL
);
CREATE INDEX judgments_by_time ON judgments (at);
CREATE INDEX judgments_by_conversation ON judgments (conversation);
