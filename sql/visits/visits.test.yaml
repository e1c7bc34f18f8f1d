- name: a visit is written when it is over
  files: [clicks.sql, visits.sql]
  given:
    - clicks:
        - {click_id: c2, visitor: v1, page: /shoes, ts: 2024-05-01T09:00:30Z}
        - {click_id: c1, visitor: v1, page: /, ts: 2024-05-01T09:00:00Z}
        - {click_id: c2, visitor: v1, page: /shoes, ts: 2024-05-01T09:00:30Z}
        - {click_id: c3, visitor: v2, page: /sale, ts: 2024-05-01T09:10:00Z}
        - {click_id: c4, visitor: v1, page: /cart, ts: 2024-05-01T09:30:30Z}
    - changes: {visits: []}
    - advance: 15 minutes
    - changes:
        visits: [{visitor: v2, began_at: 2024-05-01T09:10:00Z, ended_at: 2024-05-01T09:10:00Z, clicks: 1, landing_page: /sale}]
    - advance: 20 minutes
    - changes:
        visits: [{visitor: v1, began_at: 2024-05-01T09:00:00Z, ended_at: 2024-05-01T09:30:30Z, clicks: 3, landing_page: /}]
