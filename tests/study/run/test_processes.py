"""A study gives the same results however real processes share it, stop or die."""

import os
import random
import signal
import time
from contextlib import suppress

import psutil
import pytest
import xarray as xr

from hrljax.study import load_results
from tests.study.processes import Command

STUDY = """
replicates = 640
episodes = [12]
[environment]
name = "my_problem:make"
[[learner]]
name = "pevio"
scale = { sweep = [0.0, 0.1] }
"""
PROBLEM = """
from hrljax.envs import random_dense

def make(key):
    return random_dense(key, states=3, actions=2, horizon=3, options=2)
"""
LONG = """
kind = "online"
replicates = 2
episodes = [10, 7000, 100000]
environment = { name = "river", states = 3, horizon = 4, duration = 2, option_noise = 0.1 }
learner = "q_learning"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    (folder / "study.toml").write_text(STUDY)
    (folder / "my_problem.py").write_text(PROBLEM)
    return folder


def start(folder, out, *options, chunk=8, devices=1):
    arguments = "run", folder / "study.toml", "-o", folder / out, "--chunk", chunk, *options
    return Command(folder, *arguments, devices=devices)


def saved(out, shelf="chunks"):
    return len(list(out.glob(f"{shelf}/*.npz")))


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(scope="module")
def whole(folder):
    assert "Device: cpu" in start(folder, "whole").finish()
    results = load_results(folder / "whole" / "results.nc")
    assert results["value"].std("replicate").min() > 0.1
    return results


def assert_same(out, whole, tolerance=0):
    xr.testing.assert_allclose(load_results(out / "results.nc"), whole, rtol=0, atol=tolerance)


def test_killed_and_stopped_at_random_moments_then_resumed(folder, whole):
    moments, out = random.Random(0), folder / "killed"
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        command, goal = start(folder, "killed"), saved(out) + moments.randint(1, 5)
        command.wait_until(lambda goal=goal: saved(out) >= goal)
        time.sleep(moments.uniform(0, 0.01))
        os.kill(command.process.pid, number)
        if number == signal.SIGKILL:
            command.finish(-number)
        else:
            printed = command.finish(128 + number)
            assert "the same command resumes" in printed
            assert "Traceback" not in printed
    kept = saved(out)
    assert f"{8 * kept:,} already saved" in start(folder, "killed").finish()
    assert_same(out, whole)


def test_a_second_process_cannot_disturb_the_first(folder, whole):
    first = start(folder, "twice")
    first.wait_until(lambda: saved(folder / "twice"))
    os.kill(first.process.pid, signal.SIGSTOP)
    try:
        assert "Another process" in start(folder, "twice").finish(1)
    finally:
        os.kill(first.process.pid, signal.SIGCONT)
    first.finish()
    assert_same(folder / "twice", whole)


def test_three_shards_merged(folder, whole):
    places = {1: "shards-a", 2: "shards-b", 3: "shards-b"}
    for command in [start(folder, out, "--shard", f"{i}/3") for i, out in places.items()]:
        command.finish()
    Command(folder, "merge", folder / "shards-a", folder / "shards-b", "-o", folder / "m").finish()
    assert_same(folder / "m", whole)


def test_a_dask_cluster_that_loses_a_worker(folder, whole):
    command = start(folder, "dask", "--workers", 2)
    command.wait_until(lambda: saved(folder / "dask") >= 10)
    parent = psutil.Process(command.process.pid)
    listening = {}
    for process in (parent, *parent.children()):
        with suppress(psutil.NoSuchProcess):
            if hosts := {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}:
                listening[process] = hosts
    workers = [process for process in listening if process != parent]
    max(workers, key=lambda worker: worker.cpu_times().user).kill()
    at_the_loss = saved(folder / "dask")
    assert "2 workers" in command.finish()
    assert list(listening.values()) == [{"127.0.0.1"}] * 3
    assert at_the_loss < saved(folder / "dask")
    assert_same(folder / "dask", whole)


def test_a_signal_ends_the_local_workers_too(folder, whole):
    command = start(folder, "stopped", "--workers", 1)
    command.wait_until(lambda: saved(folder / "stopped"))
    children = psutil.Process(command.process.pid).children(recursive=True)
    command.process.terminate()
    assert command.finish(128 + signal.SIGTERM).endswith("the same command resumes.\n")
    assert children
    deadline = time.monotonic() + 60
    while any(map(is_running, children)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    start(folder, "stopped").finish()
    assert_same(folder / "stopped", whole)


@pytest.mark.parametrize(("devices", "chunk"), [(2, 640), (4, 77)])
def test_any_devices_and_chunk_size(folder, whole, devices, chunk):
    printed = start(folder, f"on-{devices}", chunk=chunk, devices=devices).finish()
    assert f"Device: cpu ({devices} x" in printed
    assert_same(folder / f"on-{devices}", whole, tolerance=1e-5)


def test_a_long_online_run_killed_between_segments(folder):
    (folder / "long.toml").write_text(LONG)
    Command(folder, "run", folder / "long.toml", "-o", folder / "long").finish()
    arguments = "run", folder / "long.toml", "-o", folder / "cut"
    command = Command(folder, *arguments)
    command.wait_until(lambda: saved(folder / "cut", "checkpoints"))
    command.process.kill()
    command.finish(-signal.SIGKILL)
    assert not saved(folder / "cut")
    assert "1 chunk from a checkpoint" in Command(folder, *arguments).finish()
    uncut = load_results(folder / "long")
    assert (uncut["regret"].diff("episodes") > 0).all()
    assert_same(folder / "cut", uncut)
