"""Limits of control groups, read from copies of the kernel's files."""

import os

import pytest

from measureprop.cluster.memory import get_default_budget
from measureprop.core import cgroups, threads

V2_MOUNT = "30 25 0:26 / {root} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1_MOUNTS = (
    "22 1 8:1 / / rw,relatime - ext4 /dev/sda1 rw\n"
    "31 25 0:27 {subtree} {root}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 25 0:28 {subtree} {root}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "33 25 0:29 {subtree} {root}/memory rw - cgroup cgroup rw,memory\n"
    "34 25 0:30 / {root}/unified rw - cgroup2 cgroup2 rw\n"
)
V1_GROUPS = "4:memory:{0}\n3:cpu,cpuacct:{0}\n2:cpuset:/\n1:name=systemd:/\n0::/\n"
V1_UNLIMITED_BYTES = 9223372036854771712

# The text of /proc/self/cgroup and mountinfo, the files below the mounts, and the expected limits.
CASES = {
    "container, v2": (
        "0::/\n",
        V2_MOUNT,
        {"cpu.max": "150000 100000", "memory.max": 2**30, "memory.high": "max"},
        (2, 2**30),
    ),
    "no limits, v2": ("0::/a\n", V2_MOUNT, {"a/cpu.max": "max 100000", "a/memory.max": "max"}, (None, None)),
    "slurm, v2": (
        "0::/slurmstepd.scope/job_7/step_0/task_0\n",
        V2_MOUNT,
        {
            "slurmstepd.scope/cpu.max": "300000 100000",
            "slurmstepd.scope/job_7/memory.max": 2**31,
            "slurmstepd.scope/job_7/step_0/memory.high": 2**30,
            "slurmstepd.scope/job_7/step_0/task_0/cpu.max": "800000 100000",
            "slurmstepd.scope/job_7/step_0/task_0/memory.max": "max",
            "slurmstepd.scope/job_8/memory.max": 2**20,
        },
        (3, 2**30),
    ),
    "container, v1": (
        V1_GROUPS.format("/docker/abc"),
        V1_MOUNTS.replace("{subtree}", "/docker/abc"),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 50000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 2**30,
        },
        (1, 2**30),
    ),
    "slurm, v1": (
        V1_GROUPS.format("/slurm/job_7/step_0"),
        V1_MOUNTS.replace("{subtree}", "/"),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": V1_UNLIMITED_BYTES,
            "memory/slurm/job_7/memory.limit_in_bytes": 2**30,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": V1_UNLIMITED_BYTES,
        },
        (None, 2**30),
    ),
}


@pytest.fixture
def install_case(tmp_path, monkeypatch):
    def write_files(name):
        groups, mounts, files, expected = CASES[name]
        files = {f"sys/{path}": f"{value}\n" for path, value in files.items()}
        files |= {"cgroup": groups, "mountinfo": mounts.format(root=tmp_path / "sys")}
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        return expected

    monkeypatch.setattr(cgroups, "PROC_DIRECTORY", tmp_path)
    return write_files


@pytest.mark.parametrize("name", CASES)
def test_lowest_limit_of_all_ancestors_is_read(install_case, name):
    expected = install_case(name)
    assert (cgroups.read_cpu_limit(), cgroups.read_memory_limit()) == expected


def test_system_without_cgroups_has_no_limits(install_case):
    assert (cgroups.read_cpu_limit(), cgroups.read_memory_limit()) == (None, None)


def test_default_thread_count_follows_the_quota(install_case, monkeypatch):
    cores, _ = install_case("slurm, v2")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(os, "getpid", lambda: -1)  # The quota is cached by pid.
    assert threads.get_thread_count() == cores
    with threads.use_threads(8):
        assert threads.get_thread_count() == 8


def test_default_budget_follows_the_memory_limit(install_case):
    _, limit_bytes = install_case("slurm, v1")
    assert limit_bytes / 2 < get_default_budget() < limit_bytes
