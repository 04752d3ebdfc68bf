-- `rows.rs` and `totals.rs` say what the columns mean.

-- The table is made anew, with required columns that have no default, so that both databases refuse the rows of a
-- format 1 process that is still running. They would be missing from the totals.
ALTER TABLE requests RENAME TO old_requests;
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
    recalls BIGINT NOT NULL,
    kind TEXT NOT NULL,
    priced_as TEXT NOT NULL,
    guessed BIGINT NOT NULL,
    reason TEXT NOT NULL,
    host TEXT NOT NULL DEFAULT '',
    role TEXT NOT NULL DEFAULT '',
    harness TEXT NOT NULL DEFAULT '',
    project TEXT NOT NULL DEFAULT '',
    user_name TEXT NOT NULL DEFAULT '',
    experiment_group TEXT NOT NULL DEFAULT '',
    service_tier TEXT NOT NULL DEFAULT '',
    long_written_tokens BIGINT,
    milliseconds BIGINT,
    tool_errors BIGINT,
    from_person BIGINT,
    prefix_cost DOUBLE PRECISION,
    history_cost DOUBLE PRECISION,
    new_input_cost DOUBLE PRECISION,
    miss_cost DOUBLE PRECISION,
    output_cost DOUBLE PRECISION,
    miss_cause TEXT NOT NULL DEFAULT '',
    miss_detail TEXT NOT NULL DEFAULT '',
    miss_tokens BIGINT
);
-- Format 1 knew a model only by the name of its prices.
INSERT INTO requests (
    at, conversation, session, model, status, outcome, tokens_before, tokens_after, cached_tokens, written_tokens,
    new_tokens, output_tokens, cost, saved, batches, recalls, kind, priced_as, guessed, reason
)
SELECT
    at, conversation, session, model, status, outcome, tokens_before, tokens_after, cached_tokens, written_tokens,
    new_tokens, output_tokens, cost, saved, batches, recalls, 'agent', model,
    CASE model WHEN 'unknown' THEN 1 ELSE 0 END,
    CASE
        WHEN status NOT BETWEEN 200 AND 299 THEN 'failed'
        WHEN saved < 0 THEN 'net_loss'
        WHEN outcome = 'shortened' THEN ''
        ELSE outcome
    END
FROM old_requests;
DROP TABLE old_requests;
CREATE INDEX requests_by_time ON requests (at);
CREATE INDEX requests_by_conversation ON requests (conversation, at);
CREATE INDEX requests_with_misses ON requests (at, miss_cost) WHERE miss_cost > 0;

ALTER TABLE savings ADD COLUMN would_save DOUBLE PRECISION NOT NULL DEFAULT 0;
CREATE INDEX savings_by_conversation ON savings (conversation);
CREATE INDEX rewrites_with_text ON rewrites (at) WHERE sent IS NOT NULL;
CREATE INDEX rewrites_by_original ON rewrites (original);

-- The last batch of rows that each process has written.
CREATE TABLE ledger_batches (writer BIGINT PRIMARY KEY, number BIGINT NOT NULL, at BIGINT NOT NULL);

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

-- What fills the prefix. `at` is the start of a day, and `kind` is tool, system, rules or skills. `requests`
-- and `conversations` count those that offered it.
CREATE TABLE prefix_totals (
    at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    user_name TEXT NOT NULL,
    project TEXT NOT NULL,
    requests BIGINT NOT NULL,
    conversations BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    calls BIGINT NOT NULL,
    PRIMARY KEY (at, kind, name, user_name, project)
);

-- What the pings of the day that starts `at` have cost, with those that are under way.
CREATE TABLE ping_days (at BIGINT PRIMARY KEY, dollars DOUBLE PRECISION NOT NULL);

CREATE TABLE users (name TEXT PRIMARY KEY, token_hash BYTEA NOT NULL UNIQUE, created_at BIGINT NOT NULL);

-- A row of the next three tables sums the `span` milliseconds from `at`, for one `name` in a `dimension`.
-- With an empty `viewer` it is everyone's. A person's requests are summed a second time, with their name there.
CREATE TABLE request_totals (
    span BIGINT NOT NULL,
    dimension TEXT NOT NULL,
    viewer TEXT NOT NULL DEFAULT '',
    at BIGINT NOT NULL,
    name TEXT NOT NULL,
    requests BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    pings BIGINT NOT NULL DEFAULT 0,
    cost DOUBLE PRECISION,
    guessed_cost DOUBLE PRECISION,
    saved DOUBLE PRECISION,
    tokens_before BIGINT,
    tokens_after BIGINT,
    input_tokens BIGINT,
    cached_tokens BIGINT,
    written_tokens BIGINT,
    new_tokens BIGINT,
    output_tokens BIGINT,
    batches BIGINT,
    recalls BIGINT,
    person_messages BIGINT,
    tool_errors BIGINT,
    milliseconds BIGINT,
    prefix_cost DOUBLE PRECISION,
    history_cost DOUBLE PRECISION,
    new_input_cost DOUBLE PRECISION,
    miss_cost DOUBLE PRECISION,
    output_cost DOUBLE PRECISION,
    miss_tokens BIGINT,
    PRIMARY KEY (span, dimension, viewer, at, name)
);

CREATE TABLE decision_totals (
    span BIGINT NOT NULL,
    dimension TEXT NOT NULL,
    viewer TEXT NOT NULL DEFAULT '',
    at BIGINT NOT NULL,
    name TEXT NOT NULL,
    applied BIGINT NOT NULL,
    observed BIGINT NOT NULL,
    observed_tokens BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    saved DOUBLE PRECISION NOT NULL,
    would_save DOUBLE PRECISION NOT NULL DEFAULT 0,
    PRIMARY KEY (span, dimension, viewer, at, name)
);

CREATE TABLE judgment_totals (
    span BIGINT NOT NULL,
    dimension TEXT NOT NULL,
    viewer TEXT NOT NULL DEFAULT '',
    at BIGINT NOT NULL,
    name TEXT NOT NULL,
    count BIGINT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    milliseconds DOUBLE PRECISION NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (span, dimension, viewer, at, name)
);

CREATE TABLE conversation_totals (
    conversation TEXT PRIMARY KEY,
    session TEXT NOT NULL,
    model TEXT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    requests BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    pings BIGINT NOT NULL DEFAULT 0,
    cost DOUBLE PRECISION,
    guessed_cost DOUBLE PRECISION,
    saved DOUBLE PRECISION,
    tokens_before BIGINT,
    tokens_after BIGINT,
    input_tokens BIGINT,
    cached_tokens BIGINT,
    written_tokens BIGINT,
    new_tokens BIGINT,
    output_tokens BIGINT,
    batches BIGINT,
    recalls BIGINT,
    person_messages BIGINT,
    tool_errors BIGINT,
    milliseconds BIGINT,
    prefix_cost DOUBLE PRECISION,
    history_cost DOUBLE PRECISION,
    new_input_cost DOUBLE PRECISION,
    miss_cost DOUBLE PRECISION,
    output_cost DOUBLE PRECISION,
    miss_tokens BIGINT
);

-- The rest sums what format 1 recorded. Minutes are wanted for the last eight days only.
CREATE TABLE new_spans (span BIGINT, source BIGINT, since BIGINT);
INSERT INTO new_spans (span, source, since) VALUES
    (60000, 60000, (SELECT COALESCE(MAX(at), 0) - 8 * 86400000 FROM requests)),
    (3600000, 3600000, 0),
    (86400000, 3600000, 0);

CREATE TABLE new_sums AS
SELECT
    span AS source, at / span * span AS at, model, outcome, reason, COUNT(*) AS requests,
    SUM(CASE reason WHEN 'failed' THEN 1 ELSE 0 END) AS failures, SUM(cost) AS cost,
    SUM(guessed * cost) AS guessed_cost, SUM(NULLIF(saved, 0)) AS saved, SUM(tokens_before) AS tokens_before,
    SUM(tokens_after) AS tokens_after, SUM(cached_tokens + written_tokens + new_tokens) AS input_tokens,
    SUM(cached_tokens) AS cached_tokens, SUM(written_tokens) AS written_tokens, SUM(new_tokens) AS new_tokens,
    SUM(output_tokens) AS output_tokens, SUM(batches) AS batches, SUM(recalls) AS recalls
FROM new_spans JOIN requests ON at >= since
WHERE span = source
GROUP BY 1, 2, 3, 4, 5;

INSERT INTO new_sums (source, at, model, requests, failures, saved)
SELECT span, at / span * span, model, 0, 0, SUM(saved)
FROM new_spans JOIN savings ON at >= since
WHERE span = source AND model = 'judge'
GROUP BY 1, 2, 3;

CREATE TABLE new_dimensions (dimension TEXT);
INSERT INTO new_dimensions (dimension) VALUES ('model'), ('outcome'), ('reason'), ('project'), ('user');

INSERT INTO request_totals (
    span, dimension, at, name, requests, failures, cost, guessed_cost, saved, tokens_before, tokens_after, input_tokens,
    cached_tokens, written_tokens, new_tokens, output_tokens, batches, recalls
)
SELECT
    span, dimension, at / span * span,
    CASE dimension
        WHEN 'model' THEN model WHEN 'outcome' THEN outcome WHEN 'reason' THEN reason ELSE ''
    END,
    SUM(requests), SUM(failures), SUM(cost), SUM(guessed_cost), SUM(saved), SUM(tokens_before), SUM(tokens_after),
    SUM(input_tokens), SUM(cached_tokens), SUM(written_tokens), SUM(new_tokens), SUM(output_tokens), SUM(batches),
    SUM(recalls)
FROM new_sums JOIN new_spans USING (source) CROSS JOIN new_dimensions
WHERE dimension = 'model' OR (requests > 0 AND (dimension <> 'reason' OR reason <> ''))
GROUP BY 1, 2, 3, 4;

INSERT INTO decision_totals (span, dimension, at, name, applied, observed, observed_tokens, tokens, saved)
SELECT
    span, 'decision', at / span * span, decision, SUM(applied), SUM(observed), SUM(observed_tokens), SUM(tokens),
    SUM(saved)
FROM (
    SELECT at, decision, 0 AS applied, 0 AS observed, 0 AS observed_tokens, tokens, saved FROM savings
    UNION ALL
    SELECT at, decision, applied, 1 - applied, (1 - applied) * (tokens_before - tokens_after), 0, 0 FROM rewrites
) AS shares JOIN new_spans ON at >= since
GROUP BY 1, 3, 4;

INSERT INTO judgment_totals (span, dimension, at, name, count, cost, milliseconds, last_at)
SELECT span, 'outcome', at / span * span, outcome, COUNT(*), SUM(cost), SUM(milliseconds), MAX(at)
FROM new_spans JOIN judgments ON at >= since
GROUP BY 1, 3, 4;

INSERT INTO conversation_totals (
    conversation, session, model, first_at, last_at, requests, failures, cost, guessed_cost, saved, tokens_before,
    tokens_after, input_tokens, cached_tokens, written_tokens, new_tokens, output_tokens, batches, recalls
)
SELECT
    conversation, MAX(session), MAX(model), MIN(at), MAX(at), COUNT(*),
    SUM(CASE reason WHEN 'failed' THEN 1 ELSE 0 END), SUM(cost), SUM(guessed * cost),
    SUM(saved) - COALESCE((SELECT SUM(cost) FROM judgments WHERE judgments.conversation = requests.conversation), 0),
    SUM(tokens_before), SUM(tokens_after), SUM(cached_tokens + written_tokens + new_tokens), SUM(cached_tokens),
    SUM(written_tokens), SUM(new_tokens), SUM(output_tokens), SUM(batches), SUM(recalls)
FROM requests
WHERE conversation <> ''
GROUP BY conversation;
CREATE INDEX conversation_totals_by_time ON conversation_totals (last_at);
CREATE INDEX conversation_totals_by_session ON conversation_totals (session);

DROP TABLE new_spans;
DROP TABLE new_sums;
DROP TABLE new_dimensions;

ALTER TABLE judgments ADD COLUMN judge TEXT NOT NULL DEFAULT '';
CREATE INDEX judgments_by_judge ON judgments (judge, at);
