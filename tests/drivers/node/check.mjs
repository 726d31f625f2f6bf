// Eight node-postgres clients at ordinary work: named statements, cursors, settings and an error.
import assert from "node:assert/strict";
import pg from "pg";
import Cursor from "pg-cursor";

const pool = new pg.Pool({ max: 8 });
const MINE = "SELECT tenant FROM items WHERE tenant = current_setting('app.tenant')::int";

async function work(tenant) {
  const client = await pool.connect();
  await client.query(`SET app.tenant = ${tenant}`);
  for (let turn = 1; turn <= 10; turn++) {
    await client.query({ name: "add", text: "INSERT INTO items VALUES ($1)", values: [tenant] });
    await assert.rejects(client.query("SELECT 1 / $1::int", [0]), { code: "22012" });
    const { rows } = await client.query({ name: "mine", text: MINE });
    assert.deepEqual(rows, Array(turn).fill({ tenant }));
  }
  const cursor = client.query(new Cursor(MINE));
  assert.deepEqual([(await cursor.read(7)).length, (await cursor.read(7)).length], [7, 3]);
  await cursor.close();
  client.release();
}

await pool.query("CREATE TABLE items (tenant int)");
await Promise.all([...Array(8).keys()].map(work));
await pool.end();
console.log("ok");
