"""Exit, Ctrl-C and fork, each in a program of its own."""

import signal
import socket

import pytest
from support import MIB, PATIENCE, accept, background, eventually, fails

pytestmark = pytest.mark.parametrize("version", ["current"])


def test_exit_closes_in_order_and_says_nothing(run, listener):
    program = run(
        """
        import atexit
        conn = warpcm.connect(sys.argv[1])
        region, other, domain = conn.register(100), warpcm.listen("127.0.0.1:0"), warpcm.open_domain()

        def serve():
            with conn:
                conn.recv()

        threading.Thread(target=serve, daemon=True).start()
        threading.Thread(target=other.next_request, daemon=True).start()
        atexit.register(conn.send, bytes(3 << 20))
        """,
        listener.address,
    )
    with accept(listener) as conn:
        assert [len(message) for message in conn] == [3 * MIB]
    assert program.finish() == ("", "")


@pytest.mark.parametrize("end", ["sys.exit()", "os.fork() and sys.exit(os.wait()[1])"], ids=["exit", "fork"])
def test_a_thread_that_stops_inside_grpc_does_not_hold_up_the_end(run, daemon, end):
    program = run(
        f"""
        listener, held = warpcm.listen("127.0.0.1:0"), threading.Event()
        listener.close()
        while threading.active_count() > 2:  # the cleanup thread stays
            time.sleep(0.01)

        def stop_inside(lock):
            lock.acquire()
            held.set()

        threading.Thread(target=stop_inside, args=[listener._core._stream._state.condition]).start()
        held.wait()
        {end}
        """
    )
    program.finish()


def test_calls_from_the_last_destructors_return(run, listener):
    program = run(
        """
        class Owner:
            def __del__(self, listen=warpcm.listen, Error=warpcm.Error, write=os.write):
                for thing in self.things:
                    thing.close()
                try:
                    listen("127.0.0.1:0")
                except Error as error:
                    write(1, error.message.encode())

        owner, conn = Owner(), warpcm.connect(sys.argv[1])
        owner.things = warpcm.listen("127.0.0.1:0"), warpcm.open_domain(), conn.register(1), conn
        """,
        listener.address,
    )
    with accept(listener) as conn:
        assert list(conn) == []
    assert program.finish() == ("the interpreter is exiting", "")


def test_a_successful_exit_inside_a_with_block_closes_in_order(run, listener):
    program = run("with warpcm.connect(sys.argv[1]) as conn: conn.send(b'done'); sys.exit()", listener.address)
    with accept(listener) as conn:
        assert list(conn) == [b"done"]
    program.finish()


@pytest.mark.parametrize(("end", "status"), [("1 / 0", 1), ("os.kill(os.getpid(), 9)", -9)])
def test_a_crash_is_a_failure_to_the_peer(run, listener, end, status):
    program = run(f"conn = warpcm.connect(sys.argv[1]); conn.recv(); {end}", listener.address)
    with fails(ConnectionResetError, "reset"), accept(listener) as conn:
        conn.send(b"")
        conn.recv(timeout=PATIENCE)
    program.finish(status)


def test_ctrl_c_during_connect_leaves_nothing(run, daemon):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        program = run(
            """
            try:
                warpcm.connect(("127.0.0.1", sys.argv[1]), timeout=None)
            except KeyboardInterrupt:
                print("interrupted")
            input()
            """,
            str(silent.getsockname()[1]),
        )
        eventually(lambda: "--max-connections" in daemon.held())
        program.process.send_signal(signal.SIGINT)
        assert program.line() == "interrupted"
        eventually(lambda: "--max-connections" not in daemon.held())
    daemon.await_empty()


def test_ctrl_c_at_any_moment_leaves_the_connection_usable(run, listener):
    program = run(
        """
        import random
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with warpcm.connect(sys.argv[1]) as conn:
            peer, data = warpcm.Remote.from_bytes(conn.recv()), bytearray(3 << 20)
            for _ in range(200):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-3))
                    random.choice([lambda: conn.write(data, peer), lambda: conn.read(data, peer), lambda: None])()
                    conn.send(data[:random.choice([1, 50_000])])
                    conn.recv(timeout=1)
                except (KeyboardInterrupt, TimeoutError):  # Python drops an interrupt that lands in a destructor
                    pass
            conn.send(b"end")
        """,
        listener.address,
    )
    with accept(listener) as conn:
        conn.send(bytes(conn.register(3 * MIB, read=True, write=True).remote))
        *messages, last = conn
    assert last == b"end" and {len(message) for message in messages} <= {1, 50_000}
    program.finish()


def test_a_signal_that_another_thread_takes_still_interrupts(run, daemon):
    program = run("""
        def interrupt():
            while not listener._core._changed.wakers:
                time.sleep(0.01)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)

        with warpcm.listen("127.0.0.1:0") as listener:
            threading.Thread(target=interrupt).start()
            listener.next_request()
    """)
    assert "KeyboardInterrupt" in program.finish(-signal.SIGINT)[1]


WORKERS = """
    import multiprocessing

    def work(address):
        with warpcm.connect(address) as conn:
            conn.send(b"child")

    if __name__ == "__main__":
        method, when, address = sys.argv[1:]
        conn = warpcm.connect(address) if when == "after" else None
        if when == "after gRPC":
            import grpc
            channel = grpc.insecure_channel("unix:" + os.environ["WARPCM_SOCKET"])
            grpc.channel_ready_future(channel).result()
        with multiprocessing.get_context(method).Pool(1) as pool:
            try:
                pool.apply(work, [address])
            except warpcm.errors.ForkError as error:
                print(error)
        with conn or warpcm.connect(address) as conn:
            conn.send(b"parent")
"""


@pytest.mark.parametrize(
    ("method", "when", "works"),
    [
        ("fork", "before", True),
        ("fork", "after", False),
        ("fork", "after gRPC", False),
        ("spawn", "after", True),
        ("forkserver", "after", True),
    ],
)
def test_multiprocessing(run, listener, method, when, works):
    program = run(WORKERS, method, when, listener.address)
    heard = []
    for conn in [accept(listener) for _ in range(1 + works)]:
        with conn:
            heard += conn
    assert sorted(heard) == [b"child"] * works + [b"parent"]
    out, _ = program.finish()
    assert out == "" if works else "forked" in out and "spawn" in out


# "y" turns on the fork handlers of gRPC's C core, which some builds have by default, and not those of its Python.
@pytest.mark.parametrize("fork_support", [None, "y"])
def test_children_that_inherit_everything_do_the_parent_no_harm(run, listener, fork_support):
    program = run(
        """
        import gc
        conn, other = warpcm.connect(sys.argv[1]), warpcm.listen("127.0.0.1:0")
        region, stop, echoed = conn.register(4), threading.Event(), []
        region.buffer[:] = b"kept"

        def talk():
            while not stop.is_set() or not echoed:
                conn.send(bytes(100_000))
                echoed.append(len(conn.recv()))

        talker = threading.Thread(target=talk)
        talker.start()
        for n in range(10):
            if os.fork() == 0:
                for call in (conn.recv, lambda: conn.send(b"child"), lambda: conn.register(1), other.next_request):
                    try:
                        call()
                        os._exit(1)
                    except RuntimeError:
                        pass
                assert region.buffer == b"kept"
                if n % 2:
                    region.close(), conn.close(), conn.abort(), other.close()
                del conn, other, region
                gc.collect()
                sys.exit(0)
            assert os.wait()[1] == 0
        stop.set()
        talker.join()
        conn.close()
        other.close()
        print(set(echoed))
        """,
        listener.address,
        GRPC_ENABLE_FORK_SUPPORT=fork_support,
    )
    with accept(listener) as conn:
        echo = background(lambda: [conn.send(message) for message in conn])
        echo.result(2 * PATIENCE)
    assert program.finish()[0] == "{100000}"


def test_a_child_does_not_keep_its_dead_parents_connections(run, listener):
    run(
        f"""
        conn = warpcm.connect(sys.argv[1])
        conn.recv()
        if os.fork():
            os._exit(0)
        time.sleep({2 * PATIENCE})
        """,
        listener.address,
    )
    with fails(ConnectionResetError, "reset"), accept(listener) as conn:
        conn.send(b"")
        conn.recv(timeout=PATIENCE)
