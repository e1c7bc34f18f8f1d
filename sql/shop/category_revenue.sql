-- Revenue by category, as of now. Its key is inferred from the GROUP BY.
CREATE STREAM category_revenue AS
SELECT a.category, SUM(i.quantity * i.price) AS revenue, COUNT(DISTINCT p.shopper) AS buyers
FROM purchase_items i
JOIN purchases p ON p.id = i.purchase
JOIN articles a USING (sku)
WHERE p.status <> 'cancelled'
GROUP BY a.category
