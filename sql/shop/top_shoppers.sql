-- The five who have spent the most. Its key is the place.
CREATE STREAM top_shoppers AS
SELECT ROW_NUMBER() OVER (ORDER BY SUM(i.quantity * i.price) DESC) AS place, s.name, SUM(i.quantity * i.price) AS spent
FROM shoppers s, purchases p, purchase_items i
WHERE p.shopper = s.id AND i.purchase = p.id AND p.status <> 'cancelled'
GROUP BY s.id, s.name
QUALIFY place <= 5
