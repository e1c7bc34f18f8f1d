- name: an hour is written once, when no flight of it can still come
  files: [departures.sql, busiest_airports.sql]
  given:
    - departures:
        - {dest: ORD, time_hour: 2013-01-01T10:00:00Z}
        - {dest: MIA, time_hour: 2013-01-01T10:00:00Z}
        - {dest: ATL, time_hour: 2013-01-01T10:00:00Z}
    - advance: 20 hours
    - departures: [{dest: ORD, time_hour: 2013-01-01T10:00:00Z}]
    - changes: {busiest_airports: []}
    - advance: 1 hour
    - changes:
        busiest_airports:
          - {hour: 2013-01-01T10:00:00Z, airport: ORD, flights: 2, place: 1}
          - {hour: 2013-01-01T10:00:00Z, airport: ATL, flights: 1, place: 2}

# The expected rows are DuckDB's.
- name: two days of flights
  files: [departures.sql, busiest_airports.sql]
  given:
    - departures: ../flights/flights.csv
  expect: {busiest_airports: busiest_airports.expected.csv}
