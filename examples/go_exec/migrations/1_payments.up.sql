CREATE TABLE payments (key text PRIMARY KEY, cents int NOT NULL);
