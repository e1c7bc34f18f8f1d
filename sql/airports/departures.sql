-- It takes ../flights/flights.csv, in which a day's cancelled flights come after its others.
CREATE STREAM departures (dest VARCHAR NOT NULL, time_hour TIMESTAMP NOT NULL)
WITH (time_column = 'time_hour', max_lateness = '20 hours');
