"""One thread pool for files, for their pages or frames, and for their tiles.

A thread that waits for a task runs other tasks meanwhile, so exactly `thread_count` threads work, whether there are
many small files or one huge one. Tiles have priority over pages, and pages over new files, which minimises the number
of images in memory.
"""

import contextlib
import mmap
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")

MEMORY_BUDGET_BYTES = 1 << 30
"""Total bytes of pixel buffers for the files in progress. A larger file runs alone."""
POLL_TIMEOUT_SECONDS = 0.1
"""Timeout of one blocking wait. Windows does not deliver SIGINT during a wait."""
_THREAD_HEADROOM_BYTES = 256 << 20
"""Free address space that a new thread requires. Its stack, its malloc arena and its BLAS buffer take about 100 MB,
and LLVM and OpenBLAS abort the process if they find none left."""


def try_start_thread(target: Callable[[], object]) -> threading.Thread | None:
    """Start a daemon thread. Return None if a limit on address space or on processes prevents it."""
    thread = threading.Thread(target=target, name="sparseup", daemon=True)
    try:
        if sys.platform != "win32":  # An inaccessible mapping uses no memory, but counts towards `ulimit -v`.
            mmap.mmap(-1, _THREAD_HEADROOM_BYTES, mmap.MAP_PRIVATE, prot=0).close()
        thread.start()
    except (OSError, RuntimeError):
        return None
    return thread


class PoolClosed(BaseException):
    """Unwinds a thread whose pool was closed."""


class Task(Generic[R]):
    """A queued call, with its return value or exception."""

    _value: R

    def __init__(self, call: Callable[[], R]) -> None:
        self._call = call
        self._error: BaseException | None = None
        self.done = False

    def run(self) -> None:
        try:
            self._value = self._call()
        except (Exception, PoolClosed) as error:
            self._error = error
        finally:
            del self._call
        self.done = True

    def get_result(self) -> R:
        if self._error:
            raise self._error
        return self._value


class ThreadPool:
    """Threads that start on demand and exit with the `with` block.

    No thread outlives the pool, so the process can fork afterwards. If the system refuses a thread, the others
    do its work.
    """

    def __init__(self, threads: int) -> None:
        self.thread_count = threads
        self._condition = threading.Condition()
        self._tasks: deque[Task[Any]] = deque()
        self._page_tasks: deque[Task[Any]] = deque()
        """Tasks that submit tasks. A thread that waits for a tile skips them, or it would stall its own page."""
        self._started_count = 1  # The calling thread counts as one.
        self._threads: list[threading.Thread] = []
        self._reserved_bytes = 0
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._closed = True
            self._tasks.clear()
            self._page_tasks.clear()
            self._condition.notify_all()
        # After an interrupt, allow time to finish a tile and clean up, but do not wait for a codec.
        deadline = time.monotonic() + 0.25
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def raise_if_closed(self) -> None:
        """Raise PoolClosed if the pool was closed. For long work that makes no other call to the pool."""
        if self._closed:
            raise PoolClosed

    def submit(self, call: Callable[[], R]) -> Task[R]:
        return self._enqueue(self._tasks, Task(call))

    def wait_for_result(self, task: Task[R]) -> R:
        """Return the result of `task`. The calling thread runs queued tasks while it waits."""
        self._run_tasks_until(lambda: task.done)
        return task.get_result()

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Like the built-in `map`, with up to 2 * thread_count - 1 items in flight."""
        pending: deque[Task[R]] = deque()
        for item in items:
            pending.append(self.submit(partial(function, item)))
            if len(pending) >= 2 * self.thread_count - 1:
                yield self.wait_for_result(pending.popleft())
        while pending:
            yield self.wait_for_result(pending.popleft())

    def map_streaming(
        self, function: Callable[[T], R], items: Iterable[T], max_pending: int | None = None
    ) -> Generator[R, None, None]:
        """Like `map`, for calls that submit tasks of their own, and for items that are slow to arrive.

        A dedicated thread reads `items`, so a result never waits for a later item. At most `max_pending` items are
        in flight.
        """
        free_slots, pending = (
            threading.Semaphore(max_pending or 2 * self.thread_count),
            deque[Task[R] | BaseException | None](),
        )
        is_active = True

        def submit_items() -> None:
            terminator = None
            try:
                remaining = iter(items)
                while free_slots.acquire() and is_active:
                    task = Task(partial(function, next(remaining)))
                    with self._condition:
                        if is_active:
                            pending.append(self._enqueue(self._page_tasks, task))
                    del task
            except BaseException as error:
                terminator = None if isinstance(error, StopIteration) else error
            with self._condition:
                pending.append(terminator)
                self._condition.notify_all()

        def is_first_ready() -> bool:
            return bool(pending) and (not isinstance(pending[0], Task) or pending[0].done)

        if not try_start_thread(submit_items):
            yield from map(function, items)
            return
        try:
            while True:
                self._run_tasks_until(is_first_ready, include_pages=True)
                first = pending.popleft()
                if first is None:
                    return
                if isinstance(first, BaseException):
                    raise first
                yield first.get_result()
                del first
                free_slots.release()
        finally:
            with self._condition:
                is_active = False
                for task in set(self._page_tasks).intersection(pending):
                    self._page_tasks.remove(task)
            free_slots.release()

    def map_unordered(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield the results of long calls that submit tasks of their own, in order of completion.

        The caller only waits, so it receives an interrupt immediately, even while a codec runs for minutes.
        """
        remaining = deque(items)
        count = len(remaining)
        completed: SimpleQueue[Task[R]] = SimpleQueue()

        def run_worker() -> None:
            while True:
                self._run_tasks_until(
                    lambda: bool(remaining) and not self._tasks and not self._page_tasks, include_pages=True
                )
                with contextlib.suppress(IndexError):  # Another thread took the last one.
                    task = Task(partial(function, remaining.popleft()))
                    task.run()
                    completed.put(task)

        self._started_count = self.thread_count
        for _ in range(self.thread_count):
            self._start_thread(run_worker)
        if not self._threads:
            yield from map(function, remaining)
            return
        while count:
            try:
                task = completed.get(timeout=POLL_TIMEOUT_SECONDS)
            except Empty:
                continue
            count -= 1
            yield task.get_result()

    @contextlib.contextmanager
    def reserve_memory(self, byte_count: int) -> Iterator[None]:
        """Reserve `byte_count` bytes of the memory budget, running queued tasks until they are available."""

        def try_reserve() -> bool:
            if self._reserved_bytes and self._reserved_bytes + byte_count > MEMORY_BUDGET_BYTES:
                return False
            self._reserved_bytes += byte_count
            return True

        self._run_tasks_until(try_reserve)
        try:
            yield
        finally:
            with self._condition:
                self._reserved_bytes -= byte_count
                self._condition.notify_all()

    def _enqueue(self, queue: deque[Task[Any]], task: Task[R]) -> Task[R]:
        with self._condition:
            queue.append(task)
            self._condition.notify_all()
            if self._started_count < self.thread_count and (self._page_tasks or len(self._tasks) > 1):
                self._started_count += 1
                self._start_thread(partial(self._run_tasks_until, lambda: False, include_pages=True))
        return task

    def _run_tasks_until(self, predicate: Callable[[], bool], include_pages: bool = False) -> None:
        while True:
            with self._condition:
                self.raise_if_closed()
                if predicate():
                    return
                queue = self._tasks or (include_pages and self._page_tasks)
                if not queue:
                    self._condition.wait(POLL_TIMEOUT_SECONDS)
                    continue
                task = queue.popleft()
            task.run()
            del task
            with self._condition:
                self._condition.notify_all()

    def _start_thread(self, target: Callable[[], None]) -> None:
        def run() -> None:
            with contextlib.suppress(PoolClosed):
                target()

        if thread := try_start_thread(run):
            self._threads.append(thread)
