"""Waiting, written once for threads and for asyncio.

The core's calls are coroutines that suspend only in `Signal.until`. `block` runs one in the
calling thread, and `run_async` in an asyncio task. Both close the coroutine if its wait is
interrupted, so a timeout, Ctrl-C and a cancelled task all take the same `except` and `finally`.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import functools
import numbers
import queue
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, TypeVar

from . import _process
from .errors import Error

T = TypeVar("T")

FOREVER = 1e9
"""Seconds, about 30 years, that stand for no limit. Every clock and timer can hold them."""

# A signal that comes just before a thread blocks, or goes to another thread, does not end the wait. So
# that Ctrl-C is never lost, the main thread wakes after this many seconds, and Python runs the handler.
_SIGNAL_CHECK = 0.2


def seconds(name: str, value: float | None) -> float:
    """Checks a time limit that the user gave, where None is no limit."""
    if value is None:
        return FOREVER
    if not isinstance(value, (int, float, numbers.Real)):
        raise TypeError(f"{name} must be a number of seconds or None, not {type(value).__name__}")
    if not value >= 0:  # which is also true of NaN
        raise Error("invalid", "data", f"{name} is {value}, and must be 0 or more seconds, or None")
    return float(min(value, FOREVER))


def microseconds(duration: float) -> int:
    """Converts seconds for the daemon, to which 0 would mean a default."""
    return max(1, round(duration * 1e6))


class Deadline:
    """The time at which a call gives up."""

    def __init__(self, timeout: float | None) -> None:
        self.timeout = seconds("timeout", timeout)
        self._end = time.monotonic() + self.timeout

    def left(self) -> float:
        """Returns the seconds that remain."""
        return max(0.0, self._end - time.monotonic())

    def error(self, phase: str, what: str, advice: str | None = None) -> Error:
        """Returns the error for something that did not happen in time."""
        return Error("timeout", phase, f"{what} within {self.timeout:g} s", advice)


NEVER = Deadline(None)


class Signal:
    """Wakes the threads and tasks that wait for some state to change."""

    def __init__(self) -> None:
        self.wakers: set[Callable[[], object]] = set()

    def notify(self) -> None:
        """Makes every waiter look at the state again. Call it after the change."""
        for wake in self.wakers.copy():
            wake()

    async def until(self, ready: Callable[[], object], deadline: Deadline) -> bool:
        """Waits until ready returns something true. The result is false if the deadline came first."""
        while not ready():
            left = deadline.left()
            if not left:
                return False
            await _Suspension(self, ready, left)
        return True


class _Suspension:
    """What a coroutine of the core yields to whoever runs it."""

    def __init__(self, signal: Signal, ready: Callable[[], object], timeout: float) -> None:
        self._signal, self._ready, self._timeout = signal, ready, timeout

    def __await__(self) -> Generator[_Suspension, None, None]:
        yield self

    def block(self) -> None:
        woken: queue.SimpleQueue[None] = queue.SimpleQueue()
        wake = functools.partial(woken.put, None)
        in_main = threading.current_thread() is threading.main_thread()
        try:
            self._signal.wakers.add(wake)
            if not self._ready():
                woken.get(timeout=min(self._timeout, _SIGNAL_CHECK) if in_main else self._timeout)
        except queue.Empty:
            pass
        finally:
            self._signal.wakers.discard(wake)

    async def suspend(self) -> None:
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()

        wakeups = _wakeups.get(loop) or _wakeups.setdefault(loop, _LoopWakeups())

        def wake() -> None:
            self._signal.wakers.discard(wake)
            wakeups.add(woken)

        timer = loop.call_later(self._timeout, _resume, woken) if self._timeout < FOREVER / 2 else None
        try:
            self._signal.wakers.add(wake)
            if not self._ready():
                await woken
        finally:
            self._signal.wakers.discard(wake)
            if timer:
                timer.cancel()


class _LoopWakeups:
    """Resumes an event loop's tasks from other threads, with one system call for as many as are due."""

    def __init__(self) -> None:
        self._due: collections.deque[weakref.ref[asyncio.Future[None]]] = collections.deque()  # lets the loop go
        self._scheduled = False

    def add(self, woken: asyncio.Future[None]) -> None:
        self._due.append(weakref.ref(woken))
        if not self._scheduled:
            self._scheduled = True
            with contextlib.suppress(RuntimeError):  # the loop was closed with this task pending
                woken.get_loop().call_soon_threadsafe(self._resume_all)

    def _resume_all(self) -> None:
        self._scheduled = False
        while self._due:
            _resume(self._due.popleft()())


_wakeups: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _LoopWakeups] = weakref.WeakKeyDictionary()


def _resume(woken: asyncio.Future[None] | None) -> None:
    if woken and not woken.done():
        woken.set_result(None)


def block(call: Coroutine[Any, None, T]) -> T:
    """Runs a call of the core in this thread."""
    try:
        _process.check_usable()
        while True:
            call.send(None).block()
    except StopIteration as finished:
        result: T = finished.value
        return result
    except (Error, EOFError):
        if _process.exiting and threading.current_thread().daemon:
            raise SystemExit from None  # which ends the thread without a traceback
        raise
    finally:
        call.close()  # throws GeneratorExit into it, if it was interrupted


async def run_async(call: Coroutine[Any, None, T]) -> T:
    """Runs a call of the core in this task."""
    try:
        _process.check_usable()
        while True:
            await call.send(None).suspend()
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        call.close()


class Job(Generic[T]):
    """Blocking work that runs in a thread of its own, so that its caller can give up."""

    def __init__(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> None:
        """Prepares work. If the caller has gone by the time that it succeeds, undo gets its result."""
        self._work, self._undo = work, undo
        self._done = Signal()
        self._results: list[T] = []
        self._errors: list[Exception] = []
        self._taken: queue.SimpleQueue[bool] = queue.SimpleQueue()

    async def run(
        self, deadline: Deadline = NEVER, phase: str = "daemon", late: str = "the daemon did not answer"
    ) -> T:
        """Does the work, and returns its result or raises its error."""
        taken = False
        try:
            _process.spawn("call", self._run)
            if not await self._done.until(lambda: self._results or self._errors, deadline):
                raise deadline.error(phase, late)
            if self._errors:
                raise self._errors.pop()
            taken = True
            return self._results[0]
        finally:
            self._taken.put(taken)

    def _run(self) -> None:
        try:
            self._results.append(self._work())
        except Exception as error:
            self._errors.append(error)
        self._done.notify()
        if self._results and self._undo and not self._taken.get():
            self._undo(self._results[0])
