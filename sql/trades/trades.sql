CREATE STREAM trades (trade_id INT, currency VARCHAR, amount DECIMAL(12,2), traded_at TIMESTAMP NOT NULL)
WITH (time_column = 'traded_at', max_lateness = '5 seconds', idle_timeout = '1 minute');

CREATE STREAM rates (currency VARCHAR, dollars DECIMAL(8,4), valid_from TIMESTAMP NOT NULL)
WITH (time_column = 'valid_from', max_lateness = '5 seconds', idle_timeout = '1 minute');
