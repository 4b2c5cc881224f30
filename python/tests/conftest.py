"""Every test that takes `daemon` runs against this tree's warpcmd and against the last release's."""

import gc
import pathlib
import signal
import subprocess
import tempfile
import threading

import pytest
from support import PATIENCE, ROOT, Daemon, Program, connected, eventually, unavailable

import warpcm


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bin")
    subprocess.run(["go", "build", "-o", directory, "./cmd/warpcmd"], cwd=ROOT, check=True)
    return directory


@pytest.fixture(params=["current", "released"])
def version(request):
    return request.param


@pytest.fixture
def warpcmd(version, request):
    return request.getfixturevalue("programs" if version == "current" else "released_programs") / "warpcmd"


@pytest.fixture(scope="session")
def released_programs():
    built = subprocess.run([ROOT / "test/api/release"], cwd=ROOT, capture_output=True, text=True)
    if built.returncode:
        unavailable(f"the last release cannot be built: {built.stderr}")
    return pathlib.Path(built.stdout.strip(), "bin")


@pytest.fixture(autouse=True)
def time_limit(request):
    """Fails a test that hangs, and again if its clean-up does."""
    if "warpcmd" in request.fixturenames:
        request.getfixturevalue("warpcmd")  # building it does not count
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test took too long"))
    signal.setitimer(signal.ITIMER_REAL, 3 * PATIENCE, PATIENCE)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def directory():
    """A temporary directory whose name is short enough for sockets."""
    with tempfile.TemporaryDirectory(prefix="wt", dir="/tmp") as name:
        yield pathlib.Path(name)


@pytest.fixture(autouse=True)
def no_other_daemon(directory, monkeypatch):
    monkeypatch.setenv("WARPCM_SOCKET", str(directory / "none.sock"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(directory))
    monkeypatch.setattr(warpcm._discovery, "SYSTEM_SOCKET", str(directory / "system.sock"))


@pytest.fixture
def start_daemon(directory):
    daemons = []

    def start(program, *flags, name=None):
        daemons.append(Daemon(program, directory / (name or f"d{len(daemons)}.sock"), *flags))
        return daemons[-1]

    yield start
    for daemon in daemons:
        daemon.stop()


@pytest.fixture
def daemon(warpcmd, start_daemon, monkeypatch):
    """The daemon in $WARPCM_SOCKET. The test must leave nothing in it, and no thread behind."""
    daemon = start_daemon(warpcmd)
    monkeypatch.setenv("WARPCM_SOCKET", daemon.socket)
    yield daemon
    gc.collect()
    if daemon.process.poll() is None:
        daemon.await_empty()
    eventually(lambda: not leftover_threads(), lambda: f"threads are left: {leftover_threads()}")


def leftover_threads():
    names = ("warpcm-call", "warpcm-connection", "warpcm-listener", "consume_request_iterator")
    return [thread.name for thread in threading.enumerate() if any(name in thread.name for name in names)]


@pytest.fixture
def pair(daemon):
    with connected() as ends:
        yield ends


@pytest.fixture
def listener(daemon):
    with warpcm.listen("127.0.0.1:0") as listener:
        yield listener


@pytest.fixture
def run(directory):
    started = []

    def run(source, *args, **env):
        started.append(Program(directory, source, *args, env=env))
        return started[-1]

    yield run
    for program in started:
        program.close()
