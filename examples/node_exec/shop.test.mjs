// npm install && pgherd exec --sql schema.sql -- npm test
import assert from "node:assert/strict";
import { after, afterEach, test } from "node:test";
import { amounts, pool, sell } from "./shop.mjs";

async function pgherd(method, path, body) {
  const reply = await fetch(`${process.env.PGHERD_API_URL}/v1/test${path}`, {
    method,
    headers: { Authorization: `Bearer ${process.env.PGHERD_API_TOKEN}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  });
  if (!reply.ok) throw new Error((await reply.json()).detail);
  return reply.json();
}

afterEach(async () => {
  await pgherd("DELETE", "/faults");
  await pgherd("POST", `/databases/${process.env.PGDATABASE}/reset`);
});
after(() => pool.end());

test("a sale takes one from the stock", async () => {
  assert.equal(await sell("tea"), 9);
});

test("a conflict is tried again", async () => {
  const fault = await pgherd("POST", "/faults", { kind: "fail", sqlstate: "40001", matching: "UPDATE stock", times: 2 });
  assert.equal(await sell("tea"), 9);
  assert.equal((await pgherd("GET", `/faults/${fault.id}`)).hits, 2);
});

test("a basket is looked up in one query", async () => {
  const capture = await pgherd("POST", "/captures");
  assert.deepEqual(await amounts(["tea", "jam"]), { tea: 10, jam: 5 });
  const { queries } = await pgherd("DELETE", `/captures/${capture.id}`);
  assert.equal(queries.length, 1, queries.join("\n"));
});
