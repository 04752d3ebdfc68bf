-- On a position's own entry: the positions of the forgetting batches that hold from there on, 16 bytes each.
ALTER TABLE journal ADD COLUMN batches BYTEA;
-- On the same entry: JSON with what the decisions that only observe would have removed.
ALTER TABLE journal ADD COLUMN observed BYTEA;

-- The person whose text it is. Null where people have no tokens of their own.
ALTER TABLE archive ADD COLUMN owner TEXT;

-- The others whose conversation has the same text under that id. `user_name` is empty for the shared token.
CREATE TABLE archive_holders (
    original TEXT NOT NULL,
    user_name TEXT NOT NULL,
    conversation TEXT NOT NULL,
    PRIMARY KEY (original, user_name, conversation)
);
