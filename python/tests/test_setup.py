import copy
import errno
import gc
import pickle
import socket

import numpy as np
import pytest
from support import PATIENCE, accept, background, connected, eventually, fails, flush

import warpcm
from warpcm import _address
from warpcm.v1 import service_pb2, types_pb2


def test_private_data_and_addresses(listener):
    connecting = background(warpcm.connect, ("localhost", listener.port), private_data=b"hi", source="127.0.0.2")
    request = next(iter(listener))
    assert (request.private_data, request.local_address) == (b"hi", listener.address)
    with request.accept(bytearray(b"welcome")) as b, connecting.result() as a:
        assert (a.private_data, b.private_data) == (b"welcome", b"hi")
        assert a.local_address == b.remote_address == request.remote_address
        assert a.local_address.startswith("127.0.0.2:")
        flush(b, a)
    with fails(ValueError, "invalid", "answered already"):
        request.reject()


def test_a_rejection_carries_its_reason(listener):
    connecting = background(warpcm.connect, listener.address)
    listener.next_request().reject(b"why")
    with fails(ConnectionRefusedError, "rejected") as caught:
        connecting.result()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error)) == (type(caught.value), str(caught.value))
    assert (error.private_data, error.phase) == (b"why", "handshake")


@pytest.mark.parametrize("answer", ["accept", "reject"])
def test_an_answer_that_is_refused_may_be_tried_again(listener, answer):
    connecting = background(warpcm.connect, listener.address)
    request = listener.next_request()
    with fails(ValueError, "invalid"):
        getattr(request, answer)(bytes(300))
    with request.accept(), connecting.result():
        pass


def test_a_closed_port_refuses(daemon):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with fails(ConnectionRefusedError, "refused") as caught:
            warpcm.connect(unused.getsockname())
    error = caught.value
    assert (error.phase, error.errno) == ("tcp", errno.ECONNREFUSED)
    assert error.advice and str(error) == f"{error.message}. {error.advice}"


def test_a_silent_server_times_out_in_the_handshake(daemon):
    with socket.create_server(("127.0.0.1", 0)) as silent, fails(TimeoutError, "timeout") as caught:
        warpcm.connect(silent.getsockname(), timeout=1)
    assert caught.value.phase in ("handshake", "daemon")


@pytest.mark.parametrize("version", ["current"])
def test_options_reach_the_handshake(daemon):
    both = {"crc": False, "large_segments": True, "long_private_data": True, "private_data": bytes(500)}
    with connected({**both, "ird": 3, "ord": 5}, both) as (a, _):
        info = a._core.info
        assert (info.crc, info.large_segments, info.ird, info.ord, len(a.private_data)) == (False, True, 3, 5, 500)
    with connected({"max_mpa_revision": 1}, {"send_first": True}) as (a, b):
        assert a._core.info.mpa_revision == 1
        flush(b, a)
        a.read(bytearray(1), b.register(1, read=True).remote)


def test_no_timeout_at_all(daemon):
    forever = {"timeout": None, "dead_peer_timeout": None, "close_timeout": float("inf")}
    with warpcm.listen("127.0.0.1:0", answer_timeout=None) as listener:
        accepted = background(accept, listener, **forever)
        with warpcm.connect(listener.address, **forever) as a, accepted.result() as b:
            flush(a, b)


def test_each_address_of_a_name_is_tried(listener, monkeypatch):
    answers = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (ip, 0)) for ip in ("127.0.0.9", "127.0.0.1")]
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: answers)
    accepted = background(accept, listener)
    with warpcm.connect(f"node2:{listener.port}") as a, accepted.result():
        assert a.remote_address == listener.address


def test_a_name_without_an_address(monkeypatch):
    def getaddrinfo(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr("socket.getaddrinfo", getaddrinfo)
    with fails(socket.gaierror, "no_host", "'node2': Name or service not known"):
        warpcm.connect("node2:7174")


def test_an_address_is_taken_until_close_returns(listener):
    with fails(OSError, "in_use") as caught:
        warpcm.listen(listener.address)
    assert caught.value.errno == errno.EADDRINUSE
    for _ in range(20):
        listener.close()
        listener = warpcm.listen(listener.address)
    listener.close()


def test_closing_a_listener_ends_its_loop_and_its_requests(listener):
    with fails(TimeoutError, "timeout"):
        listener.next_request(timeout=0.01)
    connecting = background(warpcm.connect, listener.address)
    request = listener.next_request()
    loop = background(list, listener)
    listener.close()
    assert loop.result(PATIENCE) == []
    with fails(ConnectionRefusedError, "rejected"):
        connecting.result()
    for call in (request.accept, listener.next_request):
        with fails(OSError, "closed"):
            call()


def test_a_listener_that_an_operator_closes_says_so(daemon, listener):
    daemon.call("Disconnect", service_pb2.DisconnectRequest(id=listener._core.info.id))
    with fails(OSError, "closed"):
        list(listener)


def test_a_late_answer_says_that_the_request_expired(daemon):
    with warpcm.listen("127.0.0.1:0", answer_timeout=0.3) as listener:
        connecting = background(warpcm.connect, listener.address)
        request = listener.next_request()
        with fails(ConnectionRefusedError, "rejected"):
            connecting.result()
        eventually(lambda: not request._core.open)
        with fails(TimeoutError, "timeout"):
            request.accept()


def test_a_request_that_is_dropped_is_rejected(listener):
    connecting = background(warpcm.connect, listener.address, timeout=PATIENCE)
    listener.next_request()
    with fails(ConnectionRefusedError, "rejected"):
        connecting.result()


def test_unclosed_objects_are_closed_when_they_are_collected(daemon):
    with pytest.warns(ResourceWarning) as warnings:
        listener, domain = warpcm.listen("127.0.0.1:0"), warpcm.open_domain()
        accepted = background(accept, listener)
        a = warpcm.connect(listener.address, domain=domain)
        region = a.register(100, read=True)
        a.send(b"last words")
        a.cycle = a
        del a, listener, domain
        with accepted.result() as b:
            gc.collect()
            b.read(bytearray(100), region.remote)  # the region keeps its connection
            del region
            gc.collect()
            assert list(b) == [b"last words"]
    assert sorted(str(warning.message).split()[1] for warning in warnings) == [
        "<warpcm.Connection",
        "<warpcm.Domain",
        "<warpcm.Listener",
    ]
    daemon.await_empty()


@pytest.mark.parametrize(
    ("spelling", "want"),
    [
        ("node2:7174", "node2:7174"),
        (" 192.0.2.1 : 80 ", "192.0.2.1:80"),
        (":0", ":0"),
        ("[::]:1", "[::]:1"),
        ("[fe80::1%eth0]:65535", "[fe80::1%eth0]:65535"),
        ("[192.0.2.1]:1", "192.0.2.1:1"),
        (("::1", 7), "[::1]:7"),
        (("[::1]", "7"), "[::1]:7"),
        (("", 7), ":7"),
    ],
)
def test_address_spellings(spelling, want):
    assert str(_address.parse(spelling)) == want


@pytest.mark.parametrize(
    ("address", "why"),
    [
        ("", "port is missing"),
        ("node2", "port is missing"),
        ("node2:", "port is missing"),
        ("[::1]", "port is missing"),
        ("7174", "needs a colon"),
        ("::1:7174", "needs brackets"),
        ("tcp://node2:1", "URL"),
        ("node2:65536", "neither a number"),
        ("node2:-1", "neither a number"),
        ("node2:\0", "neither a number"),
        (("node2", 70000), "neither a number"),
        ("node2:0", "port 0"),
        (":7174", "names no host"),
        ("0.0.0.0:7174", "names no host"),
        ("127.1:7174", "neither an IP"),
        ("[::1:7174", "neither an IP"),
        ("a b:7174", "neither an IP"),
        ("a\0b:7174", "neither an IP"),
        ("\udc80:7174", "neither an IP"),
    ],
)
def test_bad_addresses(address, why):
    with fails(ValueError, "invalid", why):
        warpcm.connect(address)


@pytest.mark.parametrize(
    ("kind", "match", "arguments"),
    [
        (TypeError, "an address is", {"address": 7174}),
        (TypeError, "an address is", {"address": b"127.0.0.1:1"}),
        (TypeError, "encode it", {"private_data": "text"}),
        (TypeError, "number of seconds", {"timeout": "1"}),
        (TypeError, "'irds'", {"irds": 1}),
        (TypeError, "open_domain", {"domain": 5}),
        (TypeError, "integer", {"ord": 1.5}),
        (TypeError, "network interface", {"device": 2}),
        (TypeError, "str, bytes or os.PathLike", {"socket": 3}),
        (ValueError, "0 or more", {"timeout": -1}),
        (ValueError, "0 or more", {"timeout": float("nan")}),
        (ValueError, "from 0 to 255", {"tos": 256}),
        (ValueError, "private data", {"private_data": bytes(5 << 20)}),
        (ValueError, "not a name", {"source": "node1:0"}),
        (ValueError, "107 bytes", {"socket": "/" + "x" * 107}),
        (ValueError, "not a file name", {"socket": "@abstract"}),
        (ValueError, "three slashes", {"socket": "unix://run/a.sock"}),
    ],
)
def test_bad_arguments_of_connect(kind, match, arguments):
    with pytest.raises(kind, match=match):
        warpcm.connect(**{"address": "127.0.0.1:1", **arguments})


def test_bad_arguments_leave_a_connection_usable(pair):
    a, b = pair
    remote = b.register(16, read=True, write=True, atomic=True).remote
    for kind, match, call in [
        (TypeError, "encode it", lambda: a.send("text")),
        (TypeError, "bytes-like", lambda: a.send(5)),
        (TypeError, "Python objects", lambda: a.send(np.array([None]))),
        (TypeError, "from_bytes", lambda: a.write(b"x", bytes(remote))),
        (TypeError, "bytes-like", lambda: a.read(remote, bytearray(1))),
        (TypeError, "integer", lambda: a.register(b"data")),
        (TypeError, "integer", lambda: a.fetch_add(remote, 1.0)),
        (TypeError, "pickled", lambda: copy.copy(a)),
        (ValueError, "do not fit", lambda: a.write(bytes(17), remote)),
        (ValueError, "do not fit", lambda: a.read(bytearray(9), remote[8:])),
        (ValueError, "do not fit", lambda: a.fetch_add(remote[12:], 1)),
        (ValueError, "multiple of 8", lambda: a.compare_swap(remote[4:], 0, 1)),
        (ValueError, "must be from", lambda: a.fetch_add(remote, 1 << 64)),
        (ValueError, "must be from 1", lambda: a.register(0)),
        (ValueError, "must be from 1", lambda: a.register(1 << 32)),
        (ValueError, "0 or more", lambda: a.send(b"", timeout=-1)),
        (ValueError, "0 or more", lambda: a.close(timeout=-1)),
    ]:
        with pytest.raises(kind, match=match):
            call()
    flush(a, b)


def test_remote():
    remote = warpcm.Remote(stag=0x0A0B0C0D, offset=0x0102030405060708, length=0x100)
    assert bytes(remote).hex() == "01020304050607080a0b0c0d00000100"
    assert warpcm.Remote.from_bytes(memoryview(bytes(remote))) == remote
    assert remote[16:-16] == warpcm.Remote(remote.stag, remote.offset + 16, 0xE0)
    assert remote[9:1].length == remote[999:].length == 0
    for bad in (
        lambda: warpcm.Remote.from_bytes(b"short"),
        lambda: warpcm.Remote(-1, 0, 0),
        lambda: warpcm.Remote(1, (1 << 64) - 4, 8),
        lambda: bytes(warpcm.Remote(1, 0, 1 << 32)),
    ):
        with fails(ValueError, "invalid"):
            bad()
    for index in (3, slice(0, 8, 2)):
        with pytest.raises(TypeError):
            remote[index]


def test_every_code_of_the_api_has_advice():
    for name, number in types_pb2.Code.items()[1:]:
        error = warpcm._daemon.decode_error(types_pb2.Error(code=number, phase=types_pb2.PHASE_TCP))
        assert (f"CODE_{error.code.upper()}", error.phase) == (name, "tcp")
        assert error.advice
    assert warpcm._daemon.decode_error(types_pb2.Error(code=999)).code == "999"
