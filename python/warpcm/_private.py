"""The daemon that the package starts where there is none."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import time

from ._process import log
from .errors import Error

_START_TIMEOUT = 10.0
_STOP_TIMEOUT = 5.0
_MAX_DIRECTORY = 70  # bytes, so that the socket's path fits in the kernel's 107

# The shell becomes the daemon, and leaves a subshell that reads a pipe from this process. However
# this process ends, the pipe closes, and the subshell stops their process group and removes the
# directory. PR_SET_PDEATHSIG would not do: it fires when the thread that started the daemon ends.
_LAUNCHER = """
exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -TERM 0; command -p rm -rf -- "$2") &
exec "$1" --socket "$2/warpcm.sock" --log-level warn 3<&-
"""

_HOW_TO_INSTALL = (
    "Install it with 'go install github.com/warpcm/warpcm/cmd/warpcmd@latest', or build it with 'make build' in a "
    "clone, and put it on the PATH. Or name a running daemon's socket in $WARPCM_SOCKET."
)


class PrivateDaemon:
    """A warpcmd that serves only this process, and does not outlive it."""

    def __init__(self, why: str) -> None:
        """Starts the daemon, and waits for its socket. why says what was tried before."""
        program = shutil.which("warpcmd")
        if not program:
            raise Error("no_daemon", "daemon", f"{why}; and warpcmd is not on the PATH", _HOW_TO_INSTALL)
        try:
            self._launch(os.path.abspath(program))
        except OSError as error:
            raise Error("no_daemon", "daemon", f"cannot start {program}: {error}", errno=error.errno) from None
        deadline = time.monotonic() + _START_TIMEOUT
        while not os.path.exists(self.socket):  # it takes calls from the moment that it exists
            if not self.running() or time.monotonic() > deadline:
                with open(self._log, errors="replace") as output:
                    said = output.read(1000).strip()
                self.stop()
                advice = "Run warpcmd by hand to see more, and check the WARPCM_ variables in the environment."
                raise Error("no_daemon", "daemon", f"{program} did not start, and said {said!r}", advice)
            time.sleep(0.002)
        log.warning(
            "no warpcm daemon is running, so a private one was started, until this program ends: %s, pid %d, socket %s",
            program,
            self._process.pid,
            self.socket,
        )

    def _launch(self, program: str) -> None:
        parent = tempfile.gettempdir()
        short = len(os.fsencode(parent)) <= _MAX_DIRECTORY
        self._directory = tempfile.mkdtemp(prefix="warpcm-", dir=parent if short else "/tmp")
        self.socket = os.path.join(self._directory, "warpcm.sock")
        self._log = os.path.join(self._directory, "warpcmd.log")
        # These two are meant for this program's own service manager, and for a shared daemon.
        env = {name: value for name, value in os.environ.items() if name not in ("NOTIFY_SOCKET", "WARPCM_METRICS")}
        try:
            with open(self._log, "wb") as output:
                self._process = subprocess.Popen(
                    ["/bin/sh", "-c", _LAUNCHER, "warpcm-launcher", program, self._directory],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    cwd="/",
                    env=env,
                    start_new_session=True,  # Ctrl-C is for this program, which may want to carry on
                )
        except OSError:
            shutil.rmtree(self._directory, ignore_errors=True)
            raise

    def running(self) -> bool:
        """Reports whether the daemon is still there."""
        return self._process.poll() is None

    def await_end(self) -> bool:
        """Waits for as long as a daemon may take to stop, and reports whether it has."""
        try:
            self._process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            return False
        return True

    def close_pipe(self) -> None:
        """Closes this process's end of the pipe. A forked child must, or it would keep the daemon alive."""
        if self._process.stdin:
            self._process.stdin.close()

    def stop(self) -> None:
        """Stops the daemon, and waits for it."""
        self.close_pipe()
        if not self.await_end():
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._directory, ignore_errors=True)
