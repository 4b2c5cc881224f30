"""Finding a daemon, starting a private one, and losing one."""

import os
import signal
import socket

import pytest
from support import PATIENCE, accept, alive, background, connected, eventually, fails, flush

import warpcm

LISTEN = """
    listener = warpcm.listen("127.0.0.1:0")
    private = warpcm._discovery.private
    print(private._process.pid, os.path.dirname(private.socket))
"""


@pytest.fixture
def alone(run, programs, directory):
    """Runs a program that is told of no daemon, with warpcmd on its PATH."""
    return lambda source, **env: run(source, **{"WARPCM_SOCKET": None, "PATH": programs, "TMPDIR": directory, **env})


def test_the_order_of_the_search(programs, start_daemon, directory, monkeypatch):
    def used(**arguments):
        with warpcm.listen("127.0.0.1:0", **arguments):
            return [daemon for daemon in daemons if daemon.process.poll() is None and daemon.held()]

    names = "argument.sock", "variable.sock", "warpcm/warpcm.sock", "system.sock"
    daemons = argument, variable, user, system = [start_daemon(programs / "warpcmd", name=name) for name in names]
    monkeypatch.setenv("WARPCM_SOCKET", variable.socket)
    assert used(socket=directory / "argument.sock") == [argument]
    argument.await_empty()
    assert used(socket=f"unix://{directory}/argument.sock") == [argument]
    argument.await_empty()
    assert used() == [variable]
    variable.await_empty()
    monkeypatch.setenv("WARPCM_SOCKET", "")
    assert used() == [user]
    user.stop()  # which leaves its socket behind
    assert used() == [system]


def test_odd_socket_paths(programs, start_daemon, directory, monkeypatch):
    monkeypatch.chdir(directory)
    start_daemon(programs / "warpcmd", name="a b%41?#é.sock")
    warpcm.listen("127.0.0.1:0", socket="a b%41?#é.sock").close()


def test_a_named_daemon_that_is_absent_is_an_error(programs, monkeypatch):
    monkeypatch.setenv("PATH", str(programs))
    with fails(ConnectionError, "no_daemon", "no daemon is listening at .*none.sock"):
        warpcm.listen("127.0.0.1:0")
    assert warpcm._discovery.private is None


def test_a_daemon_that_may_not_be_used_is_an_error(programs, start_daemon, alone):
    os.chmod(start_daemon(programs / "warpcmd", name="system.sock").socket, 0)
    program = alone("""
        if os.geteuid() == 0:
            import concurrent.futures, encodings.idna  # while they can be read
            os.seteuid(65534)
        try:
            warpcm.listen("127.0.0.1:0")
        except PermissionError as error:
            print(error.code, error.phase, "group" in error.advice, warpcm._discovery.private)
    """)
    assert program.finish()[0] == "permission daemon True None"


def test_a_socket_that_never_answers_times_out(directory):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(os.environ["WARPCM_SOCKET"])
        silent.listen()
        with fails(TimeoutError, "timeout", "daemon did not answer"):
            warpcm.connect("127.0.0.1:1", timeout=0.1)


def test_without_warpcmd_it_says_how_to_get_one(alone, directory):
    _, err = alone(LISTEN, PATH=directory).finish(1)
    assert "not on the PATH" in err and "go install github.com/warpcm/warpcm/cmd/warpcmd" in err


def test_a_private_daemon_that_fails_says_why(alone, directory):
    _, err = alone(LISTEN, WARPCM_MAX_LISTENERS="many").finish(1)
    assert "did not start" in err and "WARPCM_MAX_LISTENERS" in err
    assert not list(directory.glob("warpcm-*"))


def test_one_private_daemon_serves_all_threads_and_stops_at_exit(alone, directory):
    long = directory / ("d" * 90)
    long.mkdir()
    out, err = alone(
        """
    threads = [threading.Thread(target=lambda: warpcm.listen("127.0.0.1:0").close()) for _ in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]"""
        + LISTEN,
        TMPDIR=long,
    ).finish()
    pid, home = out.split()
    assert len(err.splitlines()) == 1 and f"pid {pid}," in err and "private" in err
    assert not alive(pid) and not os.path.exists(home)


@pytest.mark.parametrize("end", ["os.kill(os.getpid(), signal.SIGKILL)", "os.killpg(0, signal.SIGKILL)", "os._exit(0)"])
def test_a_private_daemon_does_not_outlive_its_program(alone, end):
    program = alone(f"""{LISTEN}
    if os.fork() == 0:  # a child that lives on must not keep it
        time.sleep({2 * PATIENCE})
    {end}
    """)
    pid, home = program.line().split()
    eventually(lambda: not alive(pid) and not os.path.exists(home))


@pytest.mark.parametrize("version", ["current"])
@pytest.mark.parametrize(("end", "seen"), [("pass", EOFError), ("os._exit(1)", ConnectionResetError)])
def test_the_peer_of_a_private_daemon_can_tell_an_exit_from_a_crash(alone, listener, end, seen):
    alone(f"conn = warpcm.connect({listener.address!r}); conn.recv(); {end}")
    with pytest.raises(seen), accept(listener) as conn:
        conn.send(b"")
        conn.recv(timeout=PATIENCE)


def test_a_private_daemon_survives_ctrl_c_and_is_replaced_if_it_dies(alone):
    program = alone(f"""{LISTEN}
    try:
        os.killpg(0, signal.SIGINT)
        time.sleep({PATIENCE})
    except KeyboardInterrupt:
        warpcm.listen("127.0.0.1:0").close()
    assert warpcm._discovery.private is private
    private._process.kill()
    try:
        next(listener)
    except ConnectionError as error:
        print(error.code)
    {LISTEN}""")
    first, code, second = (line.split() for line in program.finish()[0].splitlines())
    assert code == ["no_daemon"] and first != second
    assert not os.path.exists(first[1])


def test_a_private_daemon_is_replaced_if_it_is_still_dying(alone):
    program = alone(f"""{LISTEN}
    os.unlink(private.socket)
    threading.Timer(0.3, private._process.kill).start()
    {LISTEN}""")
    first, second = program.finish()[0].splitlines()
    assert first != second


@pytest.mark.parametrize("sig", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "stop"])
def test_a_daemon_that_goes_fails_the_calls_and_works_once_it_is_back(daemon, warpcmd, start_daemon, listener, sig):
    with connected(passive_socket=start_daemon(warpcmd).socket) as (a, _):
        region = a.register(10, write=True)
        waiting = [background(a.recv), background(next, listener)]
        daemon.stop(sig)
        for call in [*(future.result for future in waiting), lambda: a.send(b""), lambda: a.register(1), a.close]:
            with fails(ConnectionError, "no_daemon"):
                call()
        region.buffer[0] = 1
        region.close()
    with fails(ConnectionError, "no_daemon"):
        warpcm.connect("127.0.0.1:1")
    for _ in range(2):  # the second time, nothing was open to notice the restart
        daemon.start()
        with connected() as (a, b):
            flush(a, b)
            a.close()
            b.close()
        daemon.stop(sig)


def test_timeouts_hold_while_the_daemon_is_frozen(daemon, pair):
    a, b = pair
    with daemon.frozen():
        for call in (
            lambda: warpcm.connect("127.0.0.1:1", timeout=0.01),
            lambda: a.send(b"x", timeout=0.01),
            lambda: b.recv(timeout=0.01),
            lambda: a.close(timeout=0.01),
        ):
            with fails(TimeoutError, "timeout"):
                call()
