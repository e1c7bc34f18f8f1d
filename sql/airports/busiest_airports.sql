-- Each hour's two destinations with the most departures.
CREATE STREAM busiest_airports AS
SELECT window_start AS hour, dest AS airport, COUNT(*) AS flights,
  ROW_NUMBER() OVER (PARTITION BY window_start ORDER BY COUNT(*) DESC, dest) AS place
FROM TUMBLE(departures, time_hour, INTERVAL 1 HOUR)
GROUP BY window_start, dest
QUALIFY place <= 2
