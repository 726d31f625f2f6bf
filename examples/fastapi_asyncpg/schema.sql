CREATE TABLE orders (
    key text PRIMARY KEY,
    tenant text NOT NULL DEFAULT current_setting('app.tenant'),
    item text NOT NULL
);
ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_orders ON orders USING (tenant = current_setting('app.tenant'));
