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
