import errno
import os
import threading
from pathlib import Path

import pytest

from sparseup import OutputError, upscale_file, upscale_files
from sparseup.batch import manifest
from sparseup.runtime import atomic
from sparseup.runtime.atomic import atomic_write, remove_stale_temp_files
from tests.commands import (  # noqa: F401
    model,
    posix,
    read_image_widths,
    run_and_get_stderr,
    run_upscale,
    windows,
    write_test_images,
)


def get_mode(path):
    return os.stat(path).st_mode & 0o777


@pytest.fixture
def umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def test_file_created_during_the_write_is_kept():
    with pytest.raises(OutputError, match="exists"), atomic_write("out", overwrite=False):
        Path("out").write_text("theirs")
    assert os.listdir() == ["out"] and Path("out").read_text() == "theirs"


def test_only_stale_temp_files_of_the_given_targets_are_removed():
    name = "x" * (100 if os.name == "nt" else 255)
    stale, unrelated = (
        f"{atomic._get_temp_prefix(target)}0{atomic._TEMP_SUFFIX}" for target in (name, "other")
    )
    for temp_name in (stale, unrelated):
        Path(temp_name).touch()
    with atomic_write(name):
        remove_stale_temp_files("", [name])
    assert sorted(os.listdir()) == [unrelated, name]


def test_content_is_synced_before_the_rename(monkeypatch):
    seen = []
    monkeypatch.setattr(
        os, "fsync", lambda file: seen.append((os.fstat(file).st_size, os.path.exists("out")))
    )
    with atomic_write("out") as stream:
        stream.write(b"bytes")
    assert seen == [(5, False)]


def test_result_has_the_mtime_of_its_input():
    write_test_images("in/a.png")
    os.utime("in/a.png", (1e9, 1e9))
    upscale_file("in/a.png", "one.jpg")
    run_upscale("in big")
    assert os.stat("one.jpg").st_mtime == os.stat("big/a.png").st_mtime == 1e9


@posix
def test_results_and_directories_have_no_more_permissions_than_their_inputs(umask):
    write_test_images("in/open.png", "in/private/a.png", "in/private/b.png")
    for path, bits in {"in/open.png": 0o777, "in/private": 0o700, "in/private/a.png": 0o600}.items():
        os.chmod(path, bits)
    run_upscale("in big -r")
    assert [get_mode(f"big/{name}") for name in ("", "open.png", "private", "private/a.png")] == [
        0o755,
        0o644,
        0o700,
        0o600,
    ]
    run_upscale("in/private/a.png new/a.png")
    run_upscale("in/open.png in/private/b.png mixed/")
    run_upscale("in/private/a.png reported/ --report reported/log")
    assert get_mode("new") == get_mode("mixed") == get_mode("reported") == 0o700
    assert get_mode("new/a.png") == get_mode(f"reported/{manifest.FILE_NAME}") == 0o600
    upscale_file("in/private/a.png", "big/open.png", overwrite=True)
    assert get_mode("big/open.png") == 0o600


@posix
@pytest.mark.parametrize("may_change_group", [True, False])
def test_result_is_not_exposed_to_another_group(umask, monkeypatch, may_change_group):
    write_test_images("a.png")
    os.chmod("a.png", 0o640)
    try:
        os.chown("a.png", -1, os.getgid() + 1)
    except OSError:
        pytest.skip("needs a second group")
    if not may_change_group:
        monkeypatch.setattr(os, "chown", make_failing_call(errno.EPERM))
    upscale_file("a.png", "b.png")
    expected = (0o640, os.getgid() + 1) if may_change_group else (0o600, os.getgid())
    assert (get_mode("b.png"), os.stat("b.png").st_gid) == expected


def make_failing_call(code):
    def raise_os_error(*_, **__):
        raise OSError(code, os.strerror(code))

    return raise_os_error


def test_file_system_without_chmod_utime_fsync_and_flock(monkeypatch):
    write_test_images("in/a.png")
    for name, code in {"chmod": errno.EPERM, "utime": errno.EPERM, "fsync": errno.EINVAL}.items():
        monkeypatch.setattr(os, name, make_failing_call(code))
    if os.name == "posix":
        monkeypatch.setattr("fcntl.flock", make_failing_call(errno.ENOLCK))
    run_upscale("in big")
    run_upscale("in big -s 3 --overwrite")
    assert read_image_widths("big") == {"a.png": 24} and "other options" in run_and_get_stderr("in big", 1)


def test_file_system_that_reports_inode_zero(monkeypatch):
    def stat_without_inode(*arguments, stat=os.stat, **options):
        stat_type, (fields, extra_fields) = stat(*arguments, **options).__reduce__()
        return stat_type((fields[0], 0, *fields[2:]), extra_fields)

    write_test_images("in/a.png", "in/sub/b.png")
    monkeypatch.setattr(os, "stat", stat_without_inode)
    for arguments in ("", "--overwrite"):
        assert run_and_get_stderr(f"in in/big -r {arguments}").startswith("2 done")
    assert "is the input directory" in run_and_get_stderr("in in/.", 1)
    assert "never overwritten" in run_and_get_stderr("in/a.png in/sub/../a.png --overwrite", 1)


def test_abort_removes_an_open_temp_file(monkeypatch):
    monkeypatch.setattr(atomic, "_aborted", False)
    with pytest.raises(OutputError), atomic_write("out") as stream:
        atomic.abort_pending_writes()
        assert not os.listdir()
        stream.write(b"late")
    assert not os.listdir()


def test_briefly_open_target_is_replaced():
    Path("out").write_text("old")
    close_timer = threading.Timer(0.1, open("out", "rb").close)  # noqa: SIM115
    close_timer.start()
    with atomic_write("out") as stream:
        stream.write(b"new")
    close_timer.join()
    assert Path("out").read_text() == "new"


@windows
@pytest.mark.parametrize("name", ["photo:b.png", "a?.png", "NUL"])
def test_names_that_windows_reserves_are_refused(name):
    with pytest.raises(OutputError, match="not a name"), atomic_write(name):
        pass
    assert not os.listdir()


def test_paths_longer_than_windows_allows():
    write_test_images("in/a.png")
    directory = os.path.join(*["long" * 20] * 4)
    for expected in ("done", "skipped"):
        assert [result.status for result in upscale_files("in", directory)] == [expected]
    assert [result.output_size for result in upscale_files(directory, "again")] == [(32, 24)]


@posix
@pytest.mark.parametrize(("error_code", "expected"), [(0, ["full"]), (errno.ENOTSUP, ["full", "fsync"])])
def test_macos_flushes_the_drive_cache_where_the_file_system_can(monkeypatch, error_code, expected):
    calls = []

    def mock_fcntl(descriptor, command):
        calls.append("full" if command == 51 and os.fstat(descriptor).st_size == 5 else "other")
        if error_code:
            raise OSError(error_code, os.strerror(error_code))

    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", mock_fcntl)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    with monkeypatch.context() as patch, atomic_write("out") as stream:
        patch.setattr("sys.platform", "darwin")
        stream.write(b"bytes")
    assert calls == expected and Path("out").read_bytes() == b"bytes"
