import collections
import os
import threading

import pytest
from support import MIB, PATIENCE, background, connected, eventually, fails

import warpcm

SIZES = [0, 1, 256, 257, 16 << 10, (16 << 10) + 1, 64 << 10, MIB - 1, MIB, MIB + 1, 2 * MIB, 5 * MIB + 3, 16 * MIB]


def test_messages_of_every_size_arrive_whole_and_in_order(pair):
    a, b = pair
    noise = os.urandom(17 * MIB)
    sizes = SIZES + [3] * 100 + SIZES[::-1]
    messages = [memoryview(noise)[n : n + size] for n, size in enumerate(sizes)]
    sending = background(lambda: [a.send(message) for message in messages])
    for message in messages:
        same = b.recv(timeout=PATIENCE) == bytes(message)
        assert same, len(message)
    sending.result()


def test_sends_that_do_not_wait_are_copied_and_kept_in_order(pair):
    a, b = pair
    region, buffer = b.register(2 * MIB, write=True), bytearray(5 * MIB)
    sizes = [4] * 3000 + [MIB, 5 * MIB, 4]

    def send():
        with a:
            a.write(b"w" * 2 * MIB, region.remote, wait=False)
            for n, size in enumerate(sizes):
                buffer[:4] = n.to_bytes(4, "big")
                a.send(memoryview(buffer)[:size], wait=False)

    sending = background(send)
    assert [(int.from_bytes(message[:4], "big"), len(message)) for message in b] == list(enumerate(sizes))
    assert bytes(region.buffer) == b"w" * 2 * MIB
    sending.result()


@pytest.mark.parametrize("size", [0, MIB])
def test_sends_that_do_not_wait_are_bounded_and_close_reports_their_loss(daemon, pair, size):
    a, _ = pair
    with daemon.frozen():
        a.send(bytes(size), wait=False)
        with pytest.raises(TimeoutError):
            for _ in range(10 if size else 1100):
                a.send(bytes(size), wait=False, timeout=0.05)
        daemon.stop()
    with fails(ConnectionError, "no_daemon"):
        a.close()


def test_both_sides_may_send_long_messages_before_they_receive(pair):
    data = os.urandom(12 * MIB)

    def exchange(conn):
        conn.send(data, timeout=PATIENCE)
        conn.send(data, timeout=PATIENCE)
        return conn.recv(timeout=PATIENCE) == conn.recv(timeout=PATIENCE) == data

    assert all(future.result() for future in [background(exchange, conn) for conn in pair])


@pytest.mark.parametrize("timeout", [0, 0.02])
def test_a_receive_that_times_out_loses_nothing(pair, timeout):
    a, b = pair
    with fails(TimeoutError, "timeout", "no message came from 127.0.0.1"):
        b.recv(timeout=timeout)
    messages = [b"first", os.urandom(3 * MIB), b"", b"last"]
    sending = background(lambda: [a.send(message) for message in messages])
    received = []

    def poll():
        try:
            received.append(b.recv(timeout=timeout))
        except TimeoutError:
            return False
        return len(received) == len(messages)

    eventually(poll)
    sending.result()
    assert received == messages


def test_recv_into_keeps_a_message_that_does_not_fit(pair):
    a, b = pair
    data = os.urandom(2 * MIB + 5)
    a.send(data)
    with fails(ValueError, "invalid", "still there"):
        b.recv_into(bytearray(10))
    region = b.register(3 * MIB)
    assert b.recv_into(region) == len(data)
    assert bytes(region.buffer) == data.ljust(3 * MIB, b"\0")


def test_threads_share_a_connection(pair):
    a, b = pair
    threads, count = 8, 100

    def send(thread):
        for n in range(count):
            a.send(b"%d %d " % (thread, n) + bytes(100_000 if n % 40 == 0 else 10))

    def receive():
        return [tuple(map(int, b.recv(timeout=PATIENCE).split()[:2])) for _ in range(count)]

    receivers = [background(receive) for _ in range(threads)]
    for sender in [background(send, thread) for thread in range(threads)]:
        sender.result()
    seen = collections.Counter()
    for receiver in receivers:
        got = receiver.result()
        assert sorted(got, key=lambda message: message[0]) == sorted(got), "a thread's messages were reordered"
        seen.update(got)
    assert seen == collections.Counter((thread, n) for thread in range(threads) for n in range(count))


@pytest.mark.parametrize("size", [20_000, MIB])
def test_a_receiver_that_pauses_holds_the_sender_back(pair, size):
    a, b = pair
    sent = 0
    with fails(TimeoutError, "timeout", "may yet take effect"):
        while sent * size < 200 * MIB:
            sent += 1
            a.send(sent.to_bytes(4, "big").ljust(size), timeout=0.3)
    for n in range(1, sent + 1):
        assert b.recv(timeout=PATIENCE)[:4] == n.to_bytes(4, "big")
    a.close()
    assert list(b) == []


@pytest.mark.parametrize("version", ["current"])
def test_a_receiver_that_stays_paused_is_given_up(daemon):
    with connected({"dead_peer_timeout": 1}) as (a, _), fails(TimeoutError, "timeout", "not reading"):
        for _ in range(200):
            a.send(bytes(MIB), timeout=PATIENCE)


def test_a_send_that_times_out_keeps_its_bytes_and_frees_its_buffer(pair):
    a, b = pair
    data, sent = bytearray(b"x" * 12 * MIB), 0
    with pytest.raises(TimeoutError, match="may yet take effect"):
        while sent < 50:
            sent += 1
            a.send(data, timeout=0.5)
    data[:] = b"resized"
    with pytest.raises(TimeoutError, match="could not be started"):
        a.send(b"withdrawn", timeout=0.05)
    closing = background(a.close)
    assert [message.count(b"x") for message in b] == [12 * MIB] * sent
    closing.result()


def test_a_message_over_the_limit_fails_the_connection(daemon):
    with connected(passive={"max_message_size": 200_000}) as (a, b):
        for _ in range(3):  # so that the next comes through a staging buffer, if there are any
            a.send(bytes(200_000))
            assert len(b.recv()) == 200_000
        a.send(bytes(200_001))
        with pytest.raises(warpcm.Error) as caught:
            b.recv(timeout=PATIENCE)
        assert caught.value.code in ("limit", "terminated")
        with pytest.raises(ConnectionError):
            a.recv(timeout=PATIENCE)


def test_an_idle_connection_frees_its_staging_buffers(daemon, pair, version):
    a, b = pair
    before = daemon.settled()["--max-hosted-memory"]
    for _ in range(2):
        for _ in range(3):
            a.send(b"y" * MIB)
            assert b.recv().count(b"y") == MIB
        assert version == "released" or daemon.memory() > before + MIB
        eventually(lambda: daemon.memory() <= before, daemon.held)


def test_long_messages_pass_where_there_is_little_hosted_memory(warpcmd, start_daemon, monkeypatch):
    monkeypatch.setenv("WARPCM_SOCKET", start_daemon(warpcmd, "--max-hosted-memory", "7M").socket)
    data = os.urandom(MIB + 9)
    with connected() as (a, b):
        sending = background(lambda: [a.send(data) for _ in range(5)])
        assert all(b.recv(timeout=PATIENCE) == data for _ in range(5))
        sending.result()


def test_an_orderly_close_follows_the_messages(pair):
    a, b = pair
    a.send(b"one")
    a.send(b"")
    a.close()
    assert list(b) == [b"one", b""]
    with pytest.raises(EOFError) as caught:
        b.recv()
    assert not isinstance(caught.value, OSError)
    with fails(BrokenPipeError, "closed", "has closed"):
        b.send(b"late")
    b.close()
    assert a.closed and b.closed


def test_an_exception_in_a_with_block_is_a_failure_to_the_peer(pair):
    a, b = pair
    with pytest.raises(KeyError), a:
        raise KeyError
    with fails(ConnectionResetError, "reset"):
        b.recv(timeout=PATIENCE)
    with fails(ConnectionResetError, "reset"):
        b.close()
    b.close()


def test_close_raises_if_a_write_was_refused(pair):
    a, _ = pair
    with fails(ConnectionAbortedError, "terminated") as caught, a:
        a.write(b"nowhere", warpcm.Remote(stag=12345, offset=0, length=100))
    assert caught.value.terminate.remote
    assert caught.value.phase == "data"


def test_close_raises_if_a_send_is_left_undone(pair):
    a, b = pair
    with pytest.raises(TimeoutError):
        for _ in range(200):
            a.send(bytes(MIB), timeout=1)
    with fails(TimeoutError, "timeout", "was reset"):
        a.close(timeout=0.1)
    with pytest.raises(ConnectionError):
        list(b)


def test_close_ends_the_calls_of_other_threads(pair):
    a, _ = pair
    started = threading.Event()
    receiving = background(lambda: (started.set(), a.recv()))
    started.wait()
    a.close()
    with fails(OSError, "closed"):
        receiving.result(PATIENCE)
    for call in (lambda: a.send(b""), a.recv, lambda: a.register(1)):
        with fails(OSError, "closed", "is closed"):
            call()
