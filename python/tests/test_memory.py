import array
import ctypes
import gc
import itertools
import mmap
import os
import random
import sys

import numpy as np
import pytest
from support import MIB, PATIENCE, background, connected, eventually, fails, flush

import warpcm


def test_the_regions_are_shared_if_the_daemon_can(pair, version):
    assert pair[0].register(1, read=True).shared == (version == "current")


@pytest.mark.parametrize("size", [1, 300, 20_000, 14 * MIB + 1])
@pytest.mark.parametrize("local", ["plain", "region", "slice"])
def test_write_and_read(pair, size, local):
    a, b = pair
    data = os.urandom(size)
    target = b.register(size + 16, read=True, write=True)
    b.send(bytes(target.remote))
    peer = warpcm.Remote.from_bytes(a.recv())[8:]

    def make():
        if local == "plain":
            return (buffer := bytearray(size)), buffer
        if local == "region":
            return (region := a.register(size)), region.buffer
        return (view := a.register(size + 7).buffer[5:-2]), view

    source, view = make()
    view[:] = data
    a.write(source, peer)
    flush(a, b)
    assert bytes(target.buffer) == bytes(8) + data + bytes(8)

    target.buffer[8 : 8 + size] = data[::-1]
    flush(b, a)
    sink, view = make()
    a.read(sink, peer)
    assert bytes(view) == data[::-1]
    a.send(sink)
    assert b.recv() == data[::-1]


@pytest.mark.parametrize("version", ["current"])
def test_a_region_is_not_copied(pair):
    a, b = pair
    source, target = a.register(4 * MIB), b.register(4 * MIB, read=True, write=True)
    a._core.session._staging.take = None  # any use of it fails the connection
    np.frombuffer(source.buffer, np.uint32)[:] = 7
    a.write(np.frombuffer(source.buffer, np.uint32)[1:], target.remote)
    a.read(source.buffer[:MIB], target.remote[-MIB:])
    assert np.frombuffer(target.buffer, np.uint32).sum() == 7 * (MIB - 1)
    assert np.frombuffer(source.buffer, np.uint32).sum() == 7 * (MIB - 1)


class Pair(ctypes.Structure):
    _fields_ = (("Oh", ctypes.c_int32), ("no", ctypes.c_int32))


GRID = np.arange(24, dtype=">i4").reshape(2, 3, 4)
BUFFERS = {
    "array": lambda: array.array("d", [1.5, 2.5]),
    "ctypes": lambda: Pair(1, 2),
    "mmap": lambda: mmap.mmap(-1, 4096),
    "three dimensions": GRID.copy,
    "Fortran order": lambda: np.asfortranarray(GRID),
    "strided": lambda: GRID.copy()[:, ::2, ::-1],
    "strided bytes": lambda: memoryview(bytearray(range(100)))[::3],
    "no dimension": lambda: np.array(3.25),
    "complex": lambda: np.array([1 + 2j, 3j]),
    "half": lambda: np.ones(5, np.float16),
    "records": lambda: np.ones(3, [("One", "u1"), ("two", "f4")]),
    "empty": bytearray,
    "empty grid": lambda: np.zeros((3, 0)),
}


def test_any_buffer_will_do(pair):
    a, b = pair
    region = b.register(4096, read=True, write=True)
    for name, make in BUFFERS.items():
        source = make()
        want = memoryview(source).tobytes()
        a.write(source, region.remote)
        a.send(source)
        assert b.recv() == want == bytes(region.buffer[: len(want)]), name

        region.buffer[:] = os.urandom(4096)
        b.send(region.buffer[: len(want)])
        for fill in (a.recv_into, lambda into: a.read(into, region.remote)):
            sink = make()
            fill(sink)
            assert memoryview(sink).tobytes() == bytes(region.buffer[: len(want)]), name


def test_read_only_buffers_can_be_sent_but_not_filled(pair):
    a, b = pair
    region = b.register(MIB, read=True)
    for source in (b"bytes", np.broadcast_to(np.uint8(9), (300, 300)), a.register(MIB).buffer.toreadonly()):
        a.send(source)
        assert b.recv() == memoryview(source).tobytes()
        with pytest.raises(TypeError, match="read-only"):
            a.read(source, region.remote)


def test_an_array_outlives_its_region_its_connection_and_the_daemon(daemon):
    with connected() as (a, b):
        region = b.register(8 * MIB, write=True)
        values = np.frombuffer(region.buffer, np.float64)
        with region.buffer:  # releasing one view leaves the others alone
            pass
        a.write(np.arange(MIB, dtype=np.float64), region.remote)
        a.close()
        b.close()
        assert region.closed
    del a, b, region
    gc.collect()
    daemon.await_empty()
    daemon.stop()
    values += 1
    assert np.array_equal(values, np.arange(MIB) + 1)


def test_regions_cost_no_descriptors_and_are_unmapped_at_last(pair):
    def mapped():
        with open("/proc/self/maps") as maps:
            return maps.read().count("memfd:warpcm")

    gc.collect()
    descriptors, mappings = len(os.listdir("/proc/self/fd")), mapped()
    regions = [pair[0].register(4096, read=True) for _ in range(50)]
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    while regions:
        regions.pop().close()
    eventually(lambda: mapped() <= mappings)


def test_a_region_stays_registered_without_its_object(pair):
    a, b = pair
    remote = b.register(8, read=True).remote
    gc.collect()
    a.read(sink := bytearray(b"12345678"), remote)
    assert sink == bytes(8)


@pytest.mark.parametrize("fault", ["closed", "no right", "out of bounds"])
def test_a_peer_reaches_only_what_it_was_given(pair, fault):
    a, b = pair
    region = b.register(64, read=fault != "no right", write=True)
    remote = region.remote
    if fault == "closed":
        region.close()
        region.close()
    elif fault == "out of bounds":
        remote = warpcm.Remote(remote.stag, remote.offset + 60, 64)
    with fails(ConnectionAbortedError, "terminated"):
        a.read(bytearray(8), remote, timeout=PATIENCE)


def test_a_region_without_rights_has_no_remote(pair):
    with fails(ValueError, "invalid", "read=True"):
        _ = pair[0].register(8).remote


def test_the_quota_refuses_a_region_and_nothing_else(pair):
    a, b = pair
    with fails(OSError, "limit", "max-hosted-memory"):
        a.register(3 << 30, read=True)
    flush(a, b)


def test_register_works_after_the_peer_has_closed(pair):
    a, b = pair
    a.send(b"bye")
    a.close()
    eventually(lambda: b._core.session.ended)
    region = b.register(3, read=True)
    b.recv_into(region)
    assert region.buffer == b"bye"


def test_atomics(pair):
    a, b = pair
    region = b.register(16, atomic=True)
    word = region.remote[8:]
    adders = [background(lambda: [a.fetch_add(word, 1) for _ in range(50)]) for _ in range(4)]
    assert sorted(value for adder in adders for value in adder.result()) == list(range(200))
    assert a.fetch_add(word, -201) == 200
    assert a.compare_swap(word, 5, 6) == (1 << 64) - 1
    assert a.compare_swap(word, -1, np.uint64(77)) == (1 << 64) - 1
    flush(a, b)
    assert bytes(region.buffer) == bytes(8) + (77).to_bytes(8, sys.byteorder)


@pytest.mark.parametrize("size", [0, 3 * MIB])
def test_a_write_with_immediate_data_tells_the_peer_once(pair, size):
    a, b = pair
    region = b.register(3 * MIB, write=True)
    a.write(b"z" * size, region.remote, immediate=0)
    a.write(b"", region.remote, immediate=258)
    first = b.recv()
    assert isinstance(first, warpcm.Immediate)
    assert (first.value, bytes(region.buffer).count(b"z")) == (0, size)
    assert b.recv().value == 258


def test_reads_that_were_not_negotiated_fail_cleanly(daemon):
    with connected(passive={"ird": 0}) as (a, b):
        with fails(ValueError, "invalid", "allows no Reads"):
            a.read(bytearray(1), b.register(1, read=True).remote)
        flush(a, b)


def test_a_read_that_times_out_leaves_the_buffer_alone(daemon, warpcmd, start_daemon):
    far = start_daemon(warpcmd)
    with connected(passive_socket=far.socket) as (a, b):
        region = b.register(6 * MIB, read=True)
        sinks = [bytearray(b"\xff" * size) for size in (10, 6 * MIB)]
        with far.frozen():
            for sink in sinks:
                with fails(TimeoutError, "timeout", "the Read"):
                    a.read(sink, region.remote, timeout=0.05)
        a.read(later := bytearray(b"?"), region.remote)
        assert later == b"\0"
        assert all(sink.count(0xFF) == len(sink) for sink in sinks)
        a.close()


def test_a_domain_serves_several_connections(daemon):
    with warpcm.open_domain() as domain:
        table = domain.register(5, read=True)
        table.buffer[:] = b"table"
        for _ in range(2):
            with connected(passive={"domain": domain, "private_data": bytes(table.remote)}) as (a, b):
                own = b.register(1, read=True)
                a.read(sink := bytearray(5), warpcm.Remote.from_bytes(a.private_data))
                assert sink == b"table"
                b.close()
                assert own.closed and not table.closed
        with connected(passive={"domain": domain}) as (a, b):
            domain.close()
            assert table.closed
            b.send(bytes(2 * MIB))
            assert len(a.recv()) == 2 * MIB
    with fails(OSError, "closed"):
        domain.register(1, read=True)
    with fails(OSError, "closed"):
        warpcm.connect("127.0.0.1:1", domain=domain)


def test_both_sides_may_change_a_region_between_messages(pair):
    """Without shared memory, this takes a merge of two copies."""
    a, b = pair
    size, rng = MIB + 5000, random.Random(1)
    region, model = b.register(size, read=True, write=True), bytearray(size)
    for _ in range(8):
        cuts = sorted({0, size, *rng.sample(range(size), 4), *rng.sample(range(MIB - 20, MIB + 20), 12)})
        for start, end in itertools.pairwise(cuts):
            step = rng.choice([1, 1, 50])
            model[start:end:step] = rng.randbytes(len(range(start, end, step)))
            if rng.random() < 0.5:
                region.buffer[start:end] = model[start:end]
            else:
                a.write(model[start:end], region.remote[start:end])
        a.read(bytearray(1), region.remote[:1])  # the Writes have landed, so none can race with b's changes
        flush(a, b)
        flush(b, a)
        a.read(seen := bytearray(size), region.remote)
        alike = bytes(region.buffer) == model, seen == model  # pytest takes minutes to explain a megabyte
        assert alike == (True, True)


def test_sync_needs_no_message(pair):
    a, b = pair
    region = b.register(2, read=True, write=True)
    region.buffer[0] = 1
    region.sync()
    a.write(b"\2", region.remote[1:])
    a.read(seen := bytearray(2), region.remote)
    region.sync()
    assert seen == region.buffer == b"\1\2"


def test_long_transfers_pass_where_there_is_no_room_to_stage_them(warpcmd, start_daemon):
    small = start_daemon(warpcmd, "--max-hosted-memory", "6M")
    data = os.urandom(9 * MIB)
    with connected({"socket": small.socket}, passive_socket=start_daemon(warpcmd).socket) as (a, b):
        remote = b.register(len(data), read=True, write=True).remote
        a.write(data, remote)
        a.read(back := bytearray(len(data)), remote)
        assert back == data


def test_without_descriptor_passing_the_bytes_travel_inline(pair, monkeypatch):
    monkeypatch.setattr("socket.send_fds", lambda conn, frames, *_: conn.sendmsg(frames))  # as through a proxy
    a, b = pair
    data = os.urandom(5 * MIB)
    region = b.register(len(data), read=True, write=True)
    assert not region.shared
    a.write(data, region.remote)
    a.read(back := bytearray(len(data)), region.remote)
    a.send(data)
    assert b.recv() == bytes(region.buffer) == back == data
