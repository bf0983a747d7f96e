"""Worker processes, for work that the GIL would confine to one core.

`multiprocessing` re-runs the calling program's main module, so it is unsafe in a library. A spawned worker here is a
fresh interpreter that imports only what it unpickles. It exits when its pipe closes, however its parent exits.
"""

import contextlib
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, BinaryIO, Generic, NoReturn, Self, TypeVar

from sparseup.runtime import forking
from sparseup.runtime.atomic import abort_pending_writes
from sparseup.runtime.thread_pool import try_start_thread

T = TypeVar("T")
R = TypeVar("R")

_BOOTSTRAP_SCRIPT = """
import sys
sys.path[:] = sys.argv[1:]
from sparseup.runtime.processes import _run_spawned_worker
_run_spawned_worker()
"""


def _can_spawn() -> bool:
    """Whether `sys.executable` is Python. In a frozen or embedded interpreter it is the host program."""
    return not hasattr(sys, "frozen") and os.path.basename(sys.executable or "").lower().startswith("python")


class WorkerUnavailableError(Exception):
    """A worker is not idle, did not start, or has exited."""


class ProcessPool(Generic[T, R]):
    """Up to `count` processes that call `function`. Until one is ready, the caller does the work itself."""

    def __init__(self, function: Callable[[T], R], count: int) -> None:
        self._idle_workers: list[_Worker] = []
        self._workers: list[_Worker] = []
        # fork() copies acquired locks but not the threads that would release them.
        fork = forking.is_fork_allowed() and threading.active_count() == 1
        with contextlib.suppress(OSError):  # The process limit was reached.
            for _ in range(count if fork or _can_spawn() else 0):
                self._workers.append(_fork_worker(function, self._workers) if fork else _spawn_worker())
        if fork:
            self._idle_workers += self._workers
        else:
            for worker in self._workers:
                try_start_thread(partial(self._initialise_worker, worker, function))

    def _initialise_worker(self, worker: "_Worker", function: Callable[[T], R]) -> None:
        with contextlib.suppress(WorkerUnavailableError):
            worker.send_request(function)
            self._idle_workers.append(worker)

    def call(self, item: T) -> R:
        """Run `function(item)` in an idle worker. Raises WorkerUnavailableError if there is none, or it fails."""
        try:
            worker = self._idle_workers.pop()
        except IndexError:
            raise WorkerUnavailableError from None
        result = worker.send_request(item)
        self._idle_workers.append(worker)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.request_shutdown()
        for worker in self._workers:
            worker.wait()


class _Worker:
    def __init__(
        self, requests: BinaryIO, replies: BinaryIO, process: "subprocess.Popen[bytes] | int"
    ) -> None:
        self.requests, self.replies, self._process = requests, replies, process
        self._ready = isinstance(process, int)

    def send_request(self, message: object) -> Any:
        try:
            _send_message(self.requests, message)
            reply = pickle.load(self.replies)
        except Exception as error:  # A closed pipe, or something that cannot be pickled.
            raise WorkerUnavailableError from error
        self._ready = True
        return reply

    def request_shutdown(self) -> None:
        # A spawned worker that is still starting has written no files, so it can be killed.
        if not self._ready and not isinstance(self._process, int):
            self._process.kill()
        with contextlib.suppress(OSError, ValueError):
            _send_message(self.requests, None)  # A child that the host forked may keep the pipe open.
        with contextlib.suppress(OSError):
            self.requests.close()

    def wait(self) -> None:
        if isinstance(self._process, int):
            with contextlib.suppress(ChildProcessError):  # SIGCHLD is ignored.
                os.waitpid(self._process, 0)
        else:
            try:
                self._process.wait(5)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        self.replies.close()


def _send_message(pipe: BinaryIO, message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _fork_worker(function: Callable[[Any], Any], existing_workers: list[_Worker]) -> _Worker:
    (requests_out, requests_in), (replies_out, replies_in) = os.pipe(), os.pipe()
    if child := os.fork():
        os.close(requests_out)
        os.close(replies_in)
        return _Worker(open(requests_in, "wb"), open(replies_out, "rb"), child)
    try:
        for descriptor in (
            requests_in,
            replies_out,
            *(worker.requests.fileno() for worker in existing_workers),
        ):
            os.close(descriptor)
        _serve_requests(open(requests_out, "rb"), open(replies_in, "wb"), function)  # noqa: SIM115
    finally:
        os._exit(1)


def _spawn_worker() -> _Worker:
    flags = subprocess.CREATE_NO_WINDOW if sys.platform == "win32" else 0  # type: ignore[attr-defined,unused-ignore]
    process = subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP_SCRIPT, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        creationflags=flags,
    )
    pipes: Any = process.stdin, process.stdout
    return _Worker(pipes[0], pipes[1], process)


def _run_spawned_worker() -> NoReturn:
    # Move the pipes off the standard streams, where a library's output would corrupt them. Also, on Windows
    # loading a DLL hangs while another thread reads standard input.
    with (
        open(os.dup(0), "rb") as requests,
        open(os.dup(1), "wb") as replies,
        open(os.devnull, "r+b") as null_device,
    ):
        os.dup2(null_device.fileno(), 0)
        os.dup2(null_device.fileno(), 1)
        function = pickle.load(requests)
        _send_message(replies, "ready")
        _serve_requests(requests, replies, function)


def _serve_requests(requests: BinaryIO, replies: BinaryIO, function: Callable[[Any], Any]) -> NoReturn:
    """Serve requests until the pipe closes. The parent handles signals sent to the process group."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    logging.disable()
    warnings.simplefilter("ignore")
    items: SimpleQueue[Any] = SimpleQueue()

    def process_items() -> None:
        try:
            while True:
                _send_message(replies, function(items.get()))
        finally:
            os._exit(1)

    if not try_start_thread(process_items):
        os._exit(1)
    try:
        while (item := pickle.load(requests)) is not None:
            items.put(item)
    finally:
        abort_pending_writes()
        os._exit(0)
