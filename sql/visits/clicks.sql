CREATE STREAM clicks (click_id VARCHAR NOT NULL, visitor VARCHAR NOT NULL, page VARCHAR, ts TIMESTAMP NOT NULL)
WITH (time_column = 'ts', max_lateness = '1 minute', idle_timeout = '5 minutes');
