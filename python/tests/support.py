"""Daemons, peers and child programs for the tests. All traffic stays on loopback."""

import concurrent.futures
import contextlib
import os
import pathlib
import select
import signal
import subprocess
import sys
import textwrap
import time

import grpc
import pytest

import warpcm
from warpcm.v1 import service_pb2, service_pb2_grpc

ROOT = pathlib.Path(__file__).resolve().parents[2]
PATIENCE = 20
MIB = 1 << 20


def unavailable(why):
    if os.environ.get("CI") == "true":
        pytest.fail(why)
    pytest.skip(why)


def eventually(condition, describe=lambda: "the condition never held"):
    end = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < end, describe()
        time.sleep(0.005)
    return result


def alive(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Daemon:
    def __init__(self, program, socket, *flags):
        self.socket = str(socket)
        self.command = [program, "--socket", self.socket, "--log-level", "error", *flags]
        self.start()

    def start(self):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.socket)
        self.process = subprocess.Popen(self.command)
        eventually(lambda: os.path.exists(self.socket))

    def stop(self, sig=signal.SIGKILL):
        self.process.send_signal(sig)
        self.process.wait(PATIENCE)

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def call(self, method, request):
        options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel("unix:" + self.socket, options) as channel:
            return getattr(service_pb2_grpc.ConnectionManagerServiceStub(channel), method)(request, timeout=PATIENCE)

    def held(self):
        """Returns what the daemon holds, by the flag that limits it, apart from this very call."""
        used = {quota.flag: quota.used for quota in self.call("GetStatus", service_pb2.GetStatusRequest()).quotas}
        used["--max-calls"] -= 1
        del used["--max-clients"]
        return {flag: count for flag, count in used.items() if count}

    def settled(self):
        """Returns held() once it has stopped changing. A new connection borrows buffers for a moment."""
        samples = []

        def steady():
            samples.append(self.held())
            return samples[-10:] == [samples[-1]] * 10

        eventually(steady, lambda: f"what the daemon holds keeps changing: {samples[-10:]}")
        return samples[-1]

    def memory(self):
        return self.held().get("--max-hosted-memory", 0)

    def await_empty(self):
        eventually(lambda: not self.held(), lambda: f"the daemon still holds {self.held()}")


def background(function, *args, **kwargs):
    pool = concurrent.futures.ThreadPoolExecutor(1)
    try:
        return pool.submit(function, *args, **kwargs)
    finally:
        pool.shutdown(wait=False)


def accept(listener, **options):
    return listener.next_request(timeout=PATIENCE).accept(**options)


@contextlib.contextmanager
def connected(active=None, passive=None, passive_socket=None):
    with warpcm.listen("127.0.0.1:0", socket=passive_socket) as listener:
        accepted = background(accept, listener, **(passive or {}))
        a = warpcm.connect(listener.address, **(active or {}))
        b = accepted.result()
    try:
        yield a, b
    finally:
        a.abort()
        b.abort()


def flush(sender, receiver):
    """Returns once the receiver has all that the sender wrote."""
    sender.send(b"flush")
    assert receiver.recv(timeout=PATIENCE) == b"flush"


@contextlib.contextmanager
def fails(kind, code, match=None):
    with pytest.raises(kind, match=match) as caught:
        yield caught
    assert isinstance(caught.value, warpcm.Error)
    assert caught.value.code == code


class Program:
    """A Python program in a process of its own, which never looks for the machine's own daemon."""

    def __init__(self, directory, source, *args, env=None):
        path = directory / f"program{len(list(directory.iterdir()))}.py"
        path.write_text(
            "import os, signal, sys, threading, time, warpcm\n"
            "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a shell's background job ignores it
            f"warpcm._discovery.SYSTEM_SOCKET = {str(directory / 'system.sock')!r}\n" + textwrap.dedent(source)
        )
        env = {**os.environ, "PYTHONPATH": str(ROOT / "python"), **(env or {})}
        self.process = subprocess.Popen(
            [sys.executable, "-B", "-u", path, *args],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={name: str(value) for name, value in env.items() if value is not None},
            start_new_session=True,
        )

    def line(self):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], "the program printed nothing"
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read().decode()
        return line.decode().strip()

    def finish(self, status=0):
        """Returns the rest of the output, and the errors."""
        out, err = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == status, err.decode()
        return out.decode().strip(), err.decode()

    def close(self):
        with self.process, contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
