-- Each trade at the rate that was in force when it was made, whichever of the two arrives first.
CREATE STREAM priced_trades AS
SELECT t.trade_id, t.traded_at, ROUND(t.amount * r.dollars, 2) AS dollars
FROM trades t ASOF LEFT JOIN rates r ON t.currency = r.currency AND t.traded_at >= r.valid_from
