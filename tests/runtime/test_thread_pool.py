import subprocess
import sys
import threading

import pytest

from sparseup.runtime.thread_pool import MEMORY_BUDGET_BYTES, ThreadPool
from tests.commands import ENVIRONMENT


@pytest.mark.parametrize("threads", [1, 3])
def test_map_keeps_the_order_and_bounds_the_items_in_flight(threads):
    consumed = []
    with ThreadPool(threads) as pool:
        for index, result in enumerate(
            pool.map(lambda n: n * n, (consumed.append(n) or n for n in range(40)))
        ):
            assert result == index * index
            assert len(consumed) <= index + 2 * threads


def test_every_thread_works_on_a_single_file():
    barrier = threading.Barrier(3, timeout=20)
    with ThreadPool(3) as pool:
        (order,) = pool.map_unordered(lambda _: list(pool.map(lambda _: barrier.wait(), range(3))), [0])
    assert sorted(order) == [0, 1, 2]


def test_nested_work_uses_no_more_threads_than_requested():
    with ThreadPool(2) as pool:
        thread_ids = pool.map_unordered(
            lambda _: set(pool.map(lambda _: threading.get_ident(), range(9))), range(20)
        )
        assert len(set().union(*thread_ids)) <= 2
    assert not any(thread.name == "sparseup" for thread in threading.enumerate())


@pytest.mark.parametrize("threads", [1, 3])
def test_pages_keep_their_order_and_may_wait_for_memory_and_tiles(threads):
    def process_page(number):
        with pool.reserve_memory(MEMORY_BUDGET_BYTES):
            return sum(pool.map(lambda n: n, range(number)))

    with ThreadPool(threads) as pool:
        archives = pool.map_unordered(lambda _: list(pool.map_streaming(process_page, range(20))), range(3))
        assert list(archives) == [[n * (n - 1) // 2 for n in range(20)]] * 3


def test_every_thread_takes_pages_of_a_single_archive():
    barrier = threading.Barrier(3, timeout=20)
    with ThreadPool(3) as pool:
        assert sorted(pool.map_streaming(lambda _: barrier.wait(), range(3))) == [0, 1, 2]
    with ThreadPool(3) as pool:
        (order,) = pool.map_unordered(
            lambda _: sorted(pool.map_streaming(lambda _: barrier.wait(), range(3))), [0]
        )
    assert order == [0, 1, 2]


def test_errors_reach_the_caller():
    with ThreadPool(2) as pool, pytest.raises(ZeroDivisionError):
        list(pool.map(lambda n: 1 / n, range(-9, 9)))


def test_files_over_the_memory_budget_run_one_at_a_time():
    reservations = []

    def process_file(_):
        with pool.reserve_memory(MEMORY_BUDGET_BYTES + 1):
            reservations.append(1)
            max_reservations = max(pool.map(lambda _: len(reservations), range(20)))
            reservations.pop()
        return max_reservations

    with ThreadPool(4) as pool:
        assert set(pool.map_unordered(process_file, range(12))) == {1}


@pytest.mark.parametrize("thread_limit", [0, 1, 2])
def test_work_is_done_by_the_threads_that_can_start(monkeypatch, thread_limit):
    start, permits = threading.Thread.start, threading.Semaphore(thread_limit)

    def start_within_limit(thread):
        if not permits.acquire(blocking=False):
            raise RuntimeError("can't start new thread")
        start(thread)

    def process_page(number):
        return sum(pool.map(abs, range(number)))

    monkeypatch.setattr(threading.Thread, "start", start_within_limit)
    with ThreadPool(4) as pool:
        files = pool.map_unordered(lambda _: list(pool.map_streaming(process_page, range(6))), range(3))
        assert list(files) == [[0, 0, 1, 3, 6, 10]] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
def test_threads_leave_address_space_for_the_work():
    script = """
import resource
from sparseup.runtime.thread_pool import ThreadPool
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (400 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
with ThreadPool(64) as pool:
    print(*pool.map_unordered(lambda _: len(bytes(100 << 20)), [0]), len(bytes(100 << 20)))
"""
    process = subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True, timeout=60)
    assert process.stdout.split() == [b"104857600"] * 2, process.stderr
