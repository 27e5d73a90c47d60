"""The CPU's kernels among threads, processes, signals and other machines."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from graphs import close, grid_edges

import torchgsp as tg
from torchgsp.engine import selection
from torchgsp.engine.reference import ReferenceEngine

PACKAGE = Path(tg.__file__).parent


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def problem():
    """Large enough for threads, and for several steps in one pass over memory."""
    torch.manual_seed(0)
    graph = tg.Graph.from_edges(torch.randperm(150**2)[grid_edges(150)])
    return graph, torch.randn(150**2, 16)


def results(problem):
    graph, x = problem
    return (
        tg.ssl_filter(graph, x, 9.0),
        tg.interpolate(graph, x[:, 0], x[:, 1] > 0),
        tg.Wavelets(graph, order=30, lmax=8).analysis(x),
    )


def test_several_steps_in_one_pass_match_the_reference(monkeypatch, problem):
    found = results(problem)
    monkeypatch.setattr(selection, "engine_type", lambda device: ReferenceEngine)
    expected = results((tg.Graph.from_edges(problem[0].edge_index), problem[1]))
    for each, wanted in zip(found, expected, strict=True):
        close(each, wanted, 1e-4)


def test_the_number_of_threads_changes_no_result(problem, set_threads):
    set_threads(1)
    expected = results(problem)
    for count in 2, 5:
        set_threads(count)
        found = results(problem)
        assert found[0].equal(expected[0])
        assert found[2].equal(expected[2])
        close(found[1], expected[1], 1e-6)  # Its mean is a sum of torch's.


def test_kernels_use_no_more_threads_than_torch(problem, set_threads):
    set_threads(1)
    results(problem)
    own, everyone = time.thread_time(), time.process_time()
    results(problem)
    assert time.process_time() - everyone < 1.3 * (time.thread_time() - own)


def test_calls_from_several_threads(problem, set_threads):
    set_threads(2)
    graph, x = problem
    expected, new = results(problem), tg.Graph.from_edges(graph.edge_index)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(results, [(new, x)] * 3):
            assert all(map(torch.equal, found, expected))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_workers_after_their_parent_has_used_threads(problem, set_threads):
    set_threads(2)
    graph, x = problem
    expected = tg.ssl_filter(graph, x, 9.0)
    loader = torch.utils.data.DataLoader(
        [x, x],
        num_workers=2,
        collate_fn=lambda batch: tg.ssl_filter(graph, batch[0], 9.0),
        multiprocessing_context="fork",
        timeout=60,
    )
    assert [found.equal(expected) for found in loader] == [True, True]


def test_ctrl_c_ends_a_long_run(problem, request):
    graph, x = problem
    results(problem)
    # A process that a shell starts in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        # Unless the signal is seen between its runs, this takes minutes.
        tg.chebyshev_filter(graph, x, torch.ones(200_000), lmax=8)


@pytest.mark.skipif(sys.platform != "linux", reason="sets Linux's folders")
def test_a_generic_processor_and_nowhere_to_keep_compiled_code(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "torchgsp", ignore=shutil.ignore_patterns("__pycache__"))
    # Files where folders are wanted stop even root from writing.
    blocked = tmp_path / "torchgsp/engine/cpu/__pycache__"
    blocked.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    machine = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "PYTHONPATH": str(tmp_path)}
    program = (
        "import torch, torchgsp as tg; g = tg.generators.path(3);"
        "x = tg.ssl_filter(g, torch.eye(3, 16), 1.0)[:, 0];"
        "print(type(tg.graph.structure_of(g).engine).__name__, x)"
    )
    command, environment = [sys.executable, "-c", program], os.environ | folders | machine
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("CpuEngine tensor([0.5833, 0.2357, 0.0833])\n", "")
