"""Graphs and measurements that several test files use."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torchgsp as tg


def import_pyg():
    try:
        import torch_geometric
    except AttributeError as error:  # PyG 2.8 needs torch.jit.script, which torch 2.16 lacks.
        pytest.skip(f"PyG does not work with this torch: {error}")
    return torch_geometric


def path_edges(n):
    return torch.stack([torch.arange(n - 1), torch.arange(1, n)])


def ring_edges(n):
    return torch.stack([torch.arange(n), torch.arange(1, n + 1) % n])


def star_edges(leaves):
    return torch.stack([torch.zeros(leaves, dtype=torch.int64), torch.arange(1, leaves + 1)])


def grid_edges(side):
    ids = torch.arange(side * side).view(side, side)
    across = torch.stack([ids[:, :-1].flatten(), ids[:, 1:].flatten()])
    down = torch.stack([ids[:-1].flatten(), ids[1:].flatten()])
    return torch.cat([across, down], 1)


def random_graph(n, m, seed=0, decades=1, dtype=torch.float64):
    """With loops, repeats, reversed repeats and, if sparse, isolated nodes."""
    rng = np.random.default_rng(seed)
    weights = torch.tensor(10 ** rng.uniform(-decades / 2, decades / 2, m), dtype=dtype)
    return tg.Graph.from_edges(rng.integers(n, size=(2, m)), weights, n)


def sparse_labels(n, nodes, classes=None):
    labels = torch.full((n,), -1)
    labels[torch.as_tensor(nodes)] = torch.as_tensor(classes or range(len(nodes)))
    return labels


def variable(value, device):
    return torch.as_tensor(value, dtype=torch.float64).to(device, copy=True).requires_grad_()


def check_derivatives(function, inputs):
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def close(actual, expected, atol):
    expected = torch.as_tensor(expected, dtype=torch.float64).detach().cpu()
    torch.testing.assert_close(actual.detach().cpu().double(), expected, atol=atol, rtol=0)


def iterations(function):
    with tg.progress(bar=False) as histories:
        result = function()
    return result, sum(history.iterations[-1] for history in histories)


def count_calls(monkeypatch, owner, name):
    """Return a list that grows with every call of ``owner.name``."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(None) or function(*args))
    return calls


class LargestTensor(TorchDispatchMode):
    """Records the most elements that any operation's dense result holds."""

    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided:
                stored = tensor.untyped_storage().nbytes() // tensor.element_size()
                self.elements = max(self.elements, min(stored, tensor.numel()))
        return result
