CREATE STREAM shoppers (id INT PRIMARY KEY, name VARCHAR, country VARCHAR);

CREATE STREAM articles (sku VARCHAR PRIMARY KEY, title VARCHAR, category VARCHAR);

CREATE STREAM purchases (id INT PRIMARY KEY, shopper INT, status VARCHAR);

CREATE STREAM purchase_items (id INT PRIMARY KEY, purchase INT, sku VARCHAR, quantity INT, price DECIMAL(9,2));
