import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from torchgsp.cli import main
from torchgsp.distributed.construct import own_device

ROOT = Path(__file__).parents[1]
SCRIPT = str(Path(__file__).with_name("on_ranks.py"))
ENVIRONMENT = {"MASTER_ADDR": "127.0.0.1", "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command = [*launcher, "--master-addr=127.0.0.1", f"--master-port={free_port()}", *arguments]
    return subprocess.run(
        command, env=os.environ | ENVIRONMENT, capture_output=True, text=True, timeout=400
    )


@pytest.mark.parametrize(("ranks", "kind"), [(2, "cpu"), (4, "cpu"), (1, "cuda"), (2, "cuda")])
def test_shards_give_the_results_of_one_process(ranks, kind):
    if kind == "cuda" and torch.cuda.device_count() < ranks:
        pytest.skip(f"needs {ranks} GPUs")
    result = torchrun(ranks, SCRIPT, "checks", kind)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("passed") == ranks * Path(SCRIPT).read_text().count("@check")


@pytest.mark.parametrize(
    ("visible", "asked", "present", "expected"),
    [
        (4, None, "cuda:0", "cuda:2"),
        (4, "cuda", "cpu", "cuda:2"),
        (1, "cuda", "cpu", "cuda:0"),
        (1, None, "cuda:0", "cuda:0"),
        (4, None, "cuda:3", "cuda:3"),
        (4, "cuda:0", "cpu", "cuda:0"),
        (4, None, "cpu", "cpu"),
    ],
)
def test_each_rank_gets_its_own_gpu(monkeypatch, visible, asked, present, expected):
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    assert own_device(asked, torch.device(present)) == torch.device(expected)


def test_a_killed_rank_ends_the_others_even_without_a_launcher():
    environment = os.environ | ENVIRONMENT | {"WORLD_SIZE": "2", "MASTER_PORT": str(free_port())}
    survivor, victim = (
        subprocess.Popen(
            [sys.executable, SCRIPT, "kill", "cpu"],
            env=environment | {"RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    )
    victim.communicate(timeout=60)
    assert victim.returncode == -9
    assert "Connection" in survivor.communicate(timeout=60)[1]
    assert survivor.returncode != 0


def test_the_same_program_runs_without_torchrun():
    program = (
        "import torch, torchgsp as tg; g = tg.distributed.shard(tg.generators.path(3));"
        "print(tg.distributed.gather(g, tg.ssl_filter(g, torch.eye(3)[0][g.local_nodes], 1.0)))"
    )
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert (result.stdout, result.returncode) == ("tensor([0.5833, 0.2357, 0.0833])\n", 0)


def test_the_command_line_under_torchrun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    np.savetxt("edges.txt", 7 * rng.integers(300, size=(500, 2)), "%d")
    nodes = np.unique(np.loadtxt("edges.txt", int))[::10]
    np.savetxt("labels.txt", np.column_stack([nodes, nodes % 3]), "%d")
    arguments = ["classify", "edges.txt", "labels.txt", "--no-tune", "--device", "cpu", "-o"]
    assert main([*arguments, "one.csv"]) == 0
    result = torchrun(2, "-m", "torchgsp", *arguments, "two.csv")
    assert result.returncode == 0, result.stderr
    one, two = (
        np.genfromtxt(name, delimiter=",", skip_header=1) for name in ("one.csv", "two.csv")
    )
    np.testing.assert_allclose(two, one, atol=1e-3)
    assert len(list(tmp_path.iterdir())) == 4
