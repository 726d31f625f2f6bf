import pg from "pg";

export const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });

// Returns how many are left. A conflict with another transaction is tried again.
export async function sell(item, attempts = 3) {
  try {
    const sql = "UPDATE stock SET amount = amount - 1 WHERE item = $1 RETURNING amount";
    return (await pool.query(sql, [item])).rows[0].amount;
  } catch (error) {
    if (error.code === "40001" && attempts > 1) return sell(item, attempts - 1);
    throw error;
  }
}

export async function amounts(items) {
  const { rows } = await pool.query("SELECT item, amount FROM stock WHERE item = ANY($1)", [items]);
  return Object.fromEntries(rows.map((row) => [row.item, row.amount]));
}
