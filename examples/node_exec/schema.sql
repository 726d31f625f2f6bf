CREATE TABLE stock (item text PRIMARY KEY, amount int NOT NULL CHECK (amount >= 0));
INSERT INTO stock VALUES ('tea', 10), ('jam', 5);
