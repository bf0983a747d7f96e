import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

from sparseup import SparseupError, upscale_files
from tests.commands import read_directory_files
from tests.fake_model import FakeModel, make_scene

distributed = pytest.importorskip("distributed")


class CrashOnceModel(FakeModel):
    """Kills the first worker that runs it, in the middle of a file."""

    def _build_upscaler(self, *arguments):
        try:
            Path(os.environ["SPARSEUP_TEST_CRASH_MARKER"]).touch(exist_ok=False)
        except FileExistsError:
            return super()._build_upscaler(*arguments)
        os._exit(9)


def test_cluster_output_is_identical_after_a_worker_crash(tmp_path, monkeypatch, request):
    (tmp_path / "in").mkdir()
    for index, suffix in enumerate([".jpg", ".tif", ".webp"] * 3):
        Image.fromarray(make_scene(seed=index)).save(tmp_path / f"in/{index}{suffix}")
    (tmp_path / "in/empty.png").touch()
    environment = {
        "SPARSEUP_TEST_CRASH_MARKER": str(tmp_path / "crash-marker"),
        "PYTHONPATH": str(request.config.rootpath),
    }
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, env=environment, **loopback) as cluster:
        monkeypatch.chdir(tmp_path)  # The workers keep their working directory.
        results = upscale_files("in", "remote", model=CrashOnceModel(), scheduler=cluster.scheduler_address)
    upscale_files("in", "local", model=FakeModel())
    assert (tmp_path / "crash-marker").exists()
    assert len(results) == 10
    assert [result.input for result in results if result.status == "failed"] == [
        os.path.join("in", "empty.png")
    ]
    assert read_directory_files("remote") == read_directory_files("local")
    assert {result.status for result in upscale_files("in", "remote", model=FakeModel(), strip=True)} == {
        "failed"
    }


def test_scheduler_crash_is_an_error(tmp_path):
    Image.fromarray(make_scene()).save(tmp_path / "a.png")
    script = """
import asyncio, os, distributed
async def main():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        while not scheduler.tasks:
            await asyncio.sleep(0.05)
        os._exit(9)
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as scheduler:
        try:
            address, start = scheduler.stdout.readline().strip(), time.monotonic()
            with pytest.raises(SparseupError, match="no longer answers"):
                upscale_files(tmp_path / "a.png", tmp_path / "out", model=FakeModel(), scheduler=address)
        finally:
            scheduler.kill()
    assert time.monotonic() - start < 60
