-- The subscription whose quota the reply spoke of.
ALTER TABLE requests ADD COLUMN subscription TEXT NOT NULL DEFAULT '';
CREATE INDEX requests_by_subscription ON requests (user_name, subscription, at) WHERE subscription <> '';

-- The latest reading of a window before each of its resets.
CREATE TABLE quota (
    user_name TEXT NOT NULL,
    subscription TEXT NOT NULL,
    minutes BIGINT NOT NULL,
    resets_at BIGINT NOT NULL,
    used DOUBLE PRECISION NOT NULL,
    observed_at BIGINT NOT NULL,
    hit_at BIGINT,
    PRIMARY KEY (user_name, subscription, minutes, resets_at)
);
CREATE INDEX quota_by_reset ON quota (resets_at);
