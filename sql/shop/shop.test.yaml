- name: revenue and the top five follow a corrected price and a corrected category
  files: [.]
  given:
    - shoppers: shoppers.csv
    - articles: articles.csv
    - purchases: purchases.csv
    - purchase_items: purchase_items.csv
    - expect:
        category_revenue:
          - {category: food, revenue: 27, buyers: 2}
          - {category: tools, revenue: 280, buyers: 3}
          - {category: toys, revenue: 90, buyers: 2}
    - purchase_items: corrected_items.csv
    - articles: corrected_articles.csv
  expect:
    category_revenue:
      - {category: food, revenue: 27, buyers: 2}
      - {category: tools, revenue: 25, buyers: 1}
      - {category: toys, revenue: 120, buyers: 4}
    top_shoppers:
      - {place: 1, name: Shopper E, spent: 60}
      - {place: 2, name: Shopper A, spent: 39}
      - {place: 3, name: Shopper B, spent: 25}
      - {place: 4, name: Shopper C, spent: 24}
      - {place: 5, name: Shopper D, spent: 18}
