- name: a trade waits for the rates of its time
  files: [trades.sql, priced_trades.sql]
  given:
    - rates: [{currency: EUR, dollars: 1.10, valid_from: 2024-05-01T09:00:00Z}]
    - trades:
        - {trade_id: 1, currency: EUR, amount: 100, traded_at: 2024-05-01T09:05:00Z}
        - {trade_id: 2, currency: EUR, amount: 100, traded_at: 2024-05-01T09:15:00Z}
        - {trade_id: 3, currency: JPY, amount: 900, traded_at: 2024-05-01T09:16:00Z}
    - changes: {priced_trades: []}
    - rates: [{currency: EUR, dollars: 1.25, valid_from: 2024-05-01T09:10:00Z}]
    - changes: {priced_trades: [{trade_id: 1, traded_at: 2024-05-01T09:05:00Z, dollars: 110.00}]}
    - advance: 1 minute
    - changes:
        priced_trades:
          - {trade_id: 2, traded_at: 2024-05-01T09:15:00Z, dollars: 125.00}
          - {trade_id: 3, traded_at: 2024-05-01T09:16:00Z, dollars: null}
