import os
import socket
from pathlib import Path

import numpy as np
import pytest
import torch

from torchgsp.engine import selection

os.environ["MPLBACKEND"] = "agg"
# The first interface is the loopback one.
os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)

HAS_CUDA = torch.cuda.is_available()
if not HAS_CUDA:
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"] if HAS_CUDA else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def triton_device(monkeypatch):
    """A device on which everything runs on the Triton engine: CUDA, or else the interpreter."""
    pytest.importorskip("triton")
    from torchgsp.engine.cuda.engine import TritonEngine

    if not HAS_CUDA:
        monkeypatch.setattr(selection, "engine_type", lambda device: TritonEngine)
    return torch.device("cuda" if HAS_CUDA else "cpu")


@pytest.fixture
def dataset():
    def load(name):
        path = Path(os.environ.get("TORCHGSP_DATA", "")) / f"{name}.npz"
        if not path.exists():
            pytest.skip(f"TORCHGSP_DATA has no {name}.npz")
        with np.load(path) as arrays:
            return dict(arrays)

    return load
