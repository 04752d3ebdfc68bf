-- Who and what each conversation belongs to. PostgreSQL reserves `user` and `group`, so no column has those names.
-- `last_step` is JSON with hashes of the latest step, which came at `last_at` and whose messages ended with `tail`.
CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    family TEXT NOT NULL,
    role TEXT NOT NULL,
    experiment_group TEXT,
    user_name TEXT,
    harness TEXT,
    project TEXT,
    first_words TEXT,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    last_step BYTEA,
    tail BYTEA
);
CREATE INDEX conversations_by_tail ON conversations (tail);
CREATE INDEX conversations_by_time ON conversations (last_at);

-- What leads from a request to its conversation. A key is a purpose, a colon and a hash.
CREATE TABLE conversation_keys (
    key TEXT NOT NULL,
    conversation TEXT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (key, conversation)
);
CREATE UNIQUE INDEX one_conversation_for_a_thread ON conversation_keys (key) WHERE key LIKE 'thread:%';
CREATE INDEX conversation_keys_by_age ON conversation_keys (key, at);

-- A conversation of format 1 that is resumed claims its id back.
INSERT INTO conversation_keys (key, conversation, at)
SELECT 'open:' || conversation, conversation, MAX(at) FROM requests WHERE conversation <> '' GROUP BY conversation;
