"""Small files are upscaled in worker processes."""

import errno
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from PIL import Image

from sparseup.batch import local
from sparseup.runtime.processes import ProcessPool, WorkerUnavailableError
from tests.commands import (  # noqa: F401
    ENVIRONMENT,
    model,
    read_directory_files,
    run_upscale,
    start_command,
    write_test_images,
)
from tests.fake_model import make_scene

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
PID_LOGGING_PRELUDE = """
import os, time, sparseup.batch.local as local
from sparseup.api.upscaler import Upscaler
upscale_image, parent = Upscaler.upscale_image, os.getpid()
def log_pid(self, source, *arguments):
    open(f"pid-{os.getpid()}", "w").close()
    if os.getpid() != parent:
        %s
    return upscale_image(self, source, *arguments)
Upscaler.upscale_image = log_pid
"""


@pytest.fixture
def icons():
    write_test_images("icon.png")
    Path("in").mkdir()
    for index in range(2 * local.MIN_FILES_PER_FORK):
        Path(f"in/{index}.png").write_bytes(Path("icon.png").read_bytes())


def call_when_ready(workers, item):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            return workers.call(item)
        except WorkerUnavailableError:
            time.sleep(0.02)
    raise TimeoutError


def test_spawned_worker_answers_until_it_fails():
    with ProcessPool(eval, 1) as workers:
        assert call_when_ready(workers, "__import__('os').getpid()") != os.getpid()
        assert workers.call("print('stray') or b'\\r\\n\\x1a'") == b"\r\n\x1a"
        for item in ("1 / 0", "1"):
            with pytest.raises(WorkerUnavailableError):
                workers.call(item)


def test_unpicklable_function_leaves_the_work_to_the_caller():
    with ProcessPool(lambda item: item, 1) as workers, pytest.raises(WorkerUnavailableError):
        workers.call(1)


def test_slow_disk_syncs_small_files_concurrently_before_renaming(icons, monkeypatch):
    barrier, calls, rename = threading.Barrier(2, timeout=20), itertools.count(), os.replace
    synced, unsynced = set(), []

    def mock_fsync(file):
        call = next(calls)
        time.sleep(0.002 * (call == 1))
        if call in (2, 3):
            barrier.wait()
        synced.add(os.fstat(file).st_ino)

    def mock_replace(temp_path, target):
        if str(target).endswith(".png"):  # A kernel may go into the cache meanwhile.
            unsynced.extend({os.stat(temp_path).st_ino} - synced)
        rename(temp_path, target)

    monkeypatch.setattr(os, "fsync", mock_fsync)
    monkeypatch.setattr(os, "replace", mock_replace)
    assert run_upscale("in big -j 1").stderr.startswith("96 done") and not unsynced


def test_sync_failure_fails_a_small_file_and_leaves_nothing(icons, monkeypatch):
    def raise_disk_full(file):
        raise OSError(errno.ENOSPC, "No space")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert run_upscale("in big -j 1", 1).stderr.count("No space") == 96 and not read_directory_files("big")


def test_script_without_main_guard_runs_once_and_workers_give_identical_bytes(icons):
    Path("script.py").write_text("""
import time, sparseup, tests.fake_model
from sparseup.batch import local
from sparseup.runtime.processes import ProcessPool
print("started")
local.MIN_FILES_PER_SPAWN, call, answers = 1, ProcessPool.call, []
def call_when_idle(self, item):
    while not (self._idle_workers or answers):
        time.sleep(0.02)
    answers.append(call(self, item))
    return answers[-1]
ProcessPool.call = call_when_idle
results = sparseup.upscale_files("in", "big", model=tests.fake_model.FakeModel(), threads=2)
print(len(results), any(map(all, answers)))
""")
    process = subprocess.run([sys.executable, "script.py"], env=ENVIRONMENT, capture_output=True, timeout=300)
    assert process.stdout.split() == [b"started", b"96", b"True"], process.stderr
    run_upscale("in threads -j 1")
    assert read_directory_files("big") == read_directory_files("threads")
    assert run_upscale("in big").stderr.startswith("0 done, 96 skipped")


@linux
@pytest.mark.parametrize("in_child", ["pass", "os._exit(1)"])
def test_forked_workers_give_identical_bytes_and_failed_chunks_are_retried(icons, in_child):
    Image.fromarray(make_scene(1, 9)).resize((600, 600), Image.NEAREST).save(
        "in/2.png"
    )  # Small only on disk.
    Path("in/3.png").write_bytes(b"corrupt")
    _, errors = start_command("in", "big", "-j", 2, prelude=PID_LOGGING_PRELUDE % in_child).communicate()
    assert b"95 done, 0 skipped, 1 failed" in errors and len(list(Path().glob("pid-*"))) == 2
    run_upscale("in threads -j 1", 1)
    assert read_directory_files("big") == read_directory_files("threads")


@linux
@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_workers_exit_with_their_parent(icons, stop_signal):
    hang_statement = (
        "tests.fake_model.FakeModel.get_upscaler = lambda *_: (open('stuck', 'w').close(), time.sleep(600))"
    )
    with start_command("in", "big", "-j", 2, prelude=PID_LOGGING_PRELUDE % hang_statement) as process:
        while process.poll() is None and not Path("stuck").exists():
            time.sleep(0.01)
        process.send_signal(stop_signal)
        process.communicate(timeout=60)  # The pipes close only when the worker has exited too.
    assert process.returncode == -stop_signal
    if stop_signal == signal.SIGKILL:
        run_upscale("in big")
    assert not list(Path("big").glob("*.partial"))
