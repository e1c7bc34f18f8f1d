-- A visit ends after half an hour without a click. A retry has its click's id and time, and counts once.
CREATE STREAM visits AS
WITH once AS (SELECT DISTINCT ON (click_id, ts) * FROM clicks)
SELECT visitor, window_start AS began_at, MAX(ts) AS ended_at, COUNT(*) AS clicks, FIRST(page ORDER BY ts) AS landing_page
FROM SESSION(once, ts, INTERVAL 30 MINUTE, visitor)
GROUP BY visitor, window_start
