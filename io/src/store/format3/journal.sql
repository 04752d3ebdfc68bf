-- Not null while no reply to the entry's edits has begun. Only such an entry can still change.
ALTER TABLE journal ADD COLUMN pending BIGINT;
-- On a position's own entry: JSON with what a forgetting batch there expected of the cache.
ALTER TABLE journal ADD COLUMN batch BYTEA;

-- The kinds of edit that a provider has refused. `route` is a hash of the address and the model.
CREATE TABLE held_back (
    route BYTEA NOT NULL,
    decision TEXT NOT NULL,
    host TEXT NOT NULL,
    model TEXT NOT NULL,
    ends_at BIGINT NOT NULL,
    PRIMARY KEY (route, decision)
);

-- No ping follows a request from before this.
ALTER TABLE conversations ADD COLUMN deleted_at BIGINT;
CREATE INDEX conversations_by_family ON conversations (family);

-- When each history last used a provider's cache. `history` and `head` are hashes.
CREATE TABLE cache_uses (
    history BYTEA NOT NULL,
    head BYTEA NOT NULL,
    at BIGINT NOT NULL,
    granted_until BIGINT NOT NULL,
    asked_until BIGINT NOT NULL,
    PRIMARY KEY (history, head)
);
CREATE INDEX cache_uses_by_time ON cache_uses (at);
