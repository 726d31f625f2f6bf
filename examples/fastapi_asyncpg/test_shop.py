import httpx
import pytest
from shop import create_app


@pytest.fixture
async def shop(herd):
    app = create_app(herd.dsn(user=herd.role))  # a superuser would bypass row-level security
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://shop") as client,
    ):
        yield client


async def order(shop, tenant, item):
    return await shop.put(f"/orders/{tenant}-{item}", params={"item": item}, headers={"tenant": tenant})


async def orders_of(shop, tenant):
    return (await shop.get("/orders", headers={"tenant": tenant})).json()


async def test_tenants_see_only_their_own_orders(shop):
    await order(shop, "ann", "tea")
    await order(shop, "bob", "jam")
    assert await orders_of(shop, "ann") == ["tea"]


async def test_a_conflict_is_retried(shop, herd):
    fault = herd.faults.fail("40001", matching="INSERT INTO orders", times=2)
    assert (await order(shop, "ann", "tea")).status_code == 200
    assert fault.hits == 2


async def test_endless_conflicts_give_503(shop, herd):
    herd.faults.fail("40001", matching="INSERT INTO orders")
    assert (await order(shop, "ann", "tea")).status_code == 503


async def test_a_lost_commit_reply_does_not_order_twice(shop, herd):
    fault = herd.faults.lose_commit_reply(matching="INSERT INTO orders")
    assert (await order(shop, "ann", "tea")).status_code == 200
    assert fault.hits == 1
    assert await orders_of(shop, "ann") == ["tea"]
