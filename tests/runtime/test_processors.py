import pytest

from sparseup.runtime.processors import _read_cgroup_quota

CGROUP_V1_FILES = {"cpu/a/cpu.cfs_quota_us": "300", "cpu/a/cpu.cfs_period_us": "100"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b/c", {"a/cpu.max": "250 100", "a/b/cpu.max": "800 100", "a/b/c/cpu.max": "max 100"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "50 100", "other/cpu.max": "900 100"}, 1),
        ("0::/host/name", {"cpu.max": "400 100"}, 4),
        ("0::/", {"cpu.max": "max 100", "a/cpu.max": "100 100"}, None),
        ("5:cpuset:/x\n4:cpu,cpuacct:/a/b\n0::/", CGROUP_V1_FILES, 3),
        ("4:cpu:/a", CGROUP_V1_FILES | {"cpu/a/cpu.cfs_quota_us": "-1"}, None),
    ],
)
def test_quota_is_the_minimum_over_a_cgroup_and_its_ancestors(tmp_path, groups, files, expected):
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert _read_cgroup_quota(tmp_path) == expected
