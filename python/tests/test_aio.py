import asyncio
import functools
import inspect
import os
import random
import socket
import typing

import pytest
from support import MIB, PATIENCE, eventually, fails

import warpcm
from warpcm import aio


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE), debug=True)

    return run


async def connected(passive_socket=None):
    async with aio.listen("127.0.0.1:0", socket=passive_socket) as listener:
        connecting = asyncio.create_task(aio.connect(listener.address))
        b = await (await listener.next_request()).accept()
        return await connecting, b


async def cancel(task):
    """Reports whether the task was cancelled before it had finished."""
    task.cancel()
    await asyncio.wait([task])
    return task.cancelled()


def test_the_two_apis_are_alike():
    def calls(owner):
        return {
            name: callable(member) and list(inspect.signature(member).parameters.values())
            for name, member in inspect.getmembers(owner)
            if not name.startswith("_")
        }

    assert set(warpcm.__all__) - set(aio.__all__) == {"aio", "errors"}
    for name in ("Connection", "Domain", "Listener", "Region", "Request"):
        assert calls(getattr(aio, name)) == calls(getattr(warpcm, name))
    for name in ("connect", "listen", "open_domain"):
        assert inspect.signature(getattr(aio, name)).parameters == inspect.signature(getattr(warpcm, name)).parameters


def test_annotations_can_be_evaluated():
    for function in warpcm.connect, warpcm.Connection.write, aio.connect, aio.Connection.__aenter__:
        assert "return" in typing.get_type_hints(function)


@in_loop
async def test_a_server_and_many_clients(daemon):
    async def serve(request):
        if request.private_data == b"0":
            await request.reject(b"not you")
            return
        async with request.accept(bytes(counter.remote), domain=domain) as conn:
            async for message in conn:
                data = bytearray((peer := aio.Remote.from_bytes(message)).length)
                await conn.read(data, peer)
                await conn.write(data.upper(), peer)
                await conn.send(b"done")

    async def listen():
        await asyncio.gather(*[asyncio.create_task(serve(request)) async for request in listener])

    async def client(n):
        async with aio.connect(listener.address, private_data=b"%d" % n) as conn:
            text = b"client %d " % n * 10_000
            async with await conn.register(len(text), read=True, write=True) as region:
                region.buffer[:] = text
                await conn.send(bytes(region.remote))
                assert await conn.recv_into(bytearray(4)) == 4
                assert region.buffer == text.upper()
            return await conn.fetch_add(aio.Remote.from_bytes(conn.private_data), 1)

    async with aio.open_domain() as domain, aio.listen("127.0.0.1:0") as listener:
        counter = await domain.register(8, atomic=True)
        server = asyncio.create_task(listen())
        with fails(ConnectionRefusedError, "rejected"):
            await client(0)
        assert sorted(await asyncio.gather(*map(client, range(1, 21)))) == list(range(20))
        await listener.close()
        await server
        await counter.sync()
        assert counter.buffer.cast("Q")[0] == 20


@pytest.mark.parametrize("size", [64, 4096, 100_000])
@in_loop
async def test_many_reads_are_in_flight(daemon, warpcmd, start_daemon, version, size):
    far = start_daemon(warpcmd)
    a, b = await connected(far.socket)
    async with a, b:
        data = os.urandom(200 * size)
        region = await b.register(len(data), read=True)
        region.buffer[:] = data
        await region.sync()
        sinks = [bytearray(size) for _ in range(200)]
        with far.frozen():
            reads = asyncio.gather(*(a.read(sink, region.remote[n * size :]) for n, sink in enumerate(sinks)))
            while version == "current" and unread_bytes(b.local_address) < 32 * READ_REQUEST:  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        await reads
        assert b"".join(sinks) == data


READ_REQUEST = 52  # bytes on the wire


def unread_bytes(local_address):
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    port = f":{int(local_address.rpartition(':')[2]):04X}"
    return sum(int(row[4].partition(":")[2], 16) for row in rows if row[1].endswith(port))


@in_loop
async def test_operations_keep_the_order_of_their_calls(daemon):
    a, b = await connected()
    async with a, b:
        region = await b.register(9 * MIB, write=True)
        await asyncio.gather(a.write(b"w" * 9 * MIB, region.remote), *(a.send(b"%d" % n) for n in range(300)))
        assert await b.recv() == b"0"
        assert bytes(region.buffer).count(b"w") == 9 * MIB
        assert [int(await b.recv()) for _ in range(299)] == list(range(1, 300))


@in_loop
async def test_a_cancelled_receive_loses_nothing(daemon):
    a, b = await connected()
    async with a, b:
        rng, received = random.Random(2), []
        messages = [rng.randbytes(rng.choice([1, 10, 200_000])) for _ in range(100)]

        async def send():
            for message in messages:
                await a.send(message)

        sending = asyncio.create_task(send())
        while len(received) < len(messages):
            receiving = asyncio.create_task(b.recv())
            await asyncio.sleep(rng.choice([0, 0, 0.001]))
            if not await cancel(receiving):
                received.append(receiving.result())
        await sending
        assert received == messages


@in_loop
async def test_a_cancelled_connect_leaves_nothing(daemon):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for n in range(30):
            connecting = asyncio.create_task(aio.connect(silent.getsockname(), timeout=None))
            await asyncio.sleep(n * 0.0003)
            assert await cancel(connecting)
    # The daemon may keep a socket until the server has gone, so that it cannot harm a Linux peer.
    await asyncio.to_thread(daemon.await_empty)


@in_loop
async def test_other_cancelled_calls_leave_nothing(daemon):
    async def race(opening, n):
        task = asyncio.create_task(opening)
        await asyncio.sleep(n * 0.0002)
        if not await cancel(task):
            await task.result().close()

    a, b = await connected()
    async with a, b:
        before = await asyncio.to_thread(daemon.settled)
        for n in range(15):
            await race(aio.listen("127.0.0.1:0"), n)
            await race(aio.open_domain(), n)
            await race(a.register(MIB, read=True), n)
        await asyncio.to_thread(eventually, lambda: daemon.held() == before, lambda: f"{daemon.held()}, not {before}")


@in_loop
async def test_a_cancelled_accept_does_not_leave_the_peer_waiting(daemon):
    async def dial(address):
        try:
            async with aio.connect(address, timeout=None) as conn:
                await conn.recv()
        except (ConnectionError, EOFError):
            pass

    async with aio.listen("127.0.0.1:0", answer_timeout=None) as listener:
        peers = []
        for n in range(12):
            peers.append(asyncio.create_task(dial(listener.address)))
            accepting = asyncio.create_task((await listener.next_request()).accept())
            await asyncio.sleep(n * 0.0003)
            if not await cancel(accepting):
                accepting.result().abort()
        del accepting
        await asyncio.gather(*peers)


@in_loop
async def test_cancelling_a_with_block_resets_the_connection(daemon):
    a, b = await connected()

    async def use():
        async with a:
            await a.recv()

    task = asyncio.create_task(use())
    await asyncio.sleep(0)
    assert await cancel(task)
    with fails(ConnectionResetError, "reset"):
        async with b:
            await b.recv()


def test_a_connection_outlives_its_loop(daemon):
    a, b = asyncio.run(connected())
    with fails(TimeoutError, "timeout"):
        asyncio.run(b.recv(timeout=0.01))
    asyncio.run(a.send(b"another loop"))
    assert asyncio.run(b.recv()) == b"another loop"
    asyncio.run(a.close())
    asyncio.run(b.close())
