ALTER TABLE requests ADD COLUMN prefix_tokens BIGINT;
ALTER TABLE requests ADD COLUMN reply_id BIGINT;

-- Format 2 kept only what the prefix cost. A conversation's smallest request holds little else.
CREATE TABLE smallest AS
SELECT conversation, MIN(tokens_after) AS tokens FROM requests WHERE tokens_after > 0 AND role <> 'side' GROUP BY 1;
CREATE INDEX smallest_by_conversation ON smallest (conversation);
UPDATE requests SET prefix_tokens = (SELECT tokens FROM smallest WHERE smallest.conversation = requests.conversation);
DROP TABLE smallest;
DROP INDEX requests_with_misses;

-- The report takes these from the rows.
DELETE FROM request_totals WHERE dimension IN ('project', 'miss_cause');

ALTER TABLE requests ADD COLUMN repeats BIGINT;
ALTER TABLE requests ADD COLUMN estimated_output BIGINT;
ALTER TABLE request_totals ADD COLUMN side_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE request_totals ADD COLUMN repeats BIGINT;
ALTER TABLE request_totals ADD COLUMN estimated_output BIGINT;
ALTER TABLE conversation_totals ADD COLUMN side_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversation_totals ADD COLUMN repeats BIGINT;
ALTER TABLE conversation_totals ADD COLUMN estimated_output BIGINT;

CREATE TABLE sides AS
SELECT at, conversation, model, user_name FROM requests WHERE role = 'side' AND kind <> 'ping' AND status BETWEEN 200 AND 299;
CREATE INDEX sides_by_time ON sides (at);
CREATE INDEX sides_by_conversation ON sides (conversation);
UPDATE request_totals SET side_calls = (
    SELECT COUNT(*) FROM sides
    WHERE sides.at >= request_totals.at AND sides.at < request_totals.at + request_totals.span
        AND request_totals.viewer IN ('', sides.user_name)
        AND request_totals.name = CASE request_totals.dimension WHEN 'model' THEN sides.model ELSE sides.user_name END
) WHERE dimension IN ('model', 'user');
UPDATE conversation_totals SET side_calls = (
    SELECT COUNT(*) FROM sides WHERE sides.conversation = conversation_totals.conversation
);
DROP TABLE sides;

-- The model is a hash of its host and its name.
CREATE TABLE calibrations (
    model TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    state TEXT NOT NULL
);
