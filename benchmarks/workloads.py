"""The graphs that are timed. Each lists both directions of its edges, without loops."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import torchgsp as tg


class Workload(NamedTuple):
    edge_index: torch.Tensor
    edge_weight: torch.Tensor
    num_nodes: int
    batch: torch.Tensor | None = None

    def graph(self):
        return tg.Graph.from_edges(*self[:3], batch=self.batch)


def dataset(name):
    path = Path(os.environ.get("TORCHGSP_DATA", "")) / f"{name}.npz"
    if not path.exists():
        raise SystemExit(f"set TORCHGSP_DATA to a folder that holds {name}.npz")
    with np.load(path) as arrays:
        return dict(arrays)


def _neighbours(n):
    graph = tg.Graph.from_points(torch.rand(n, 3), k=10, bandwidth=2 * n ** (-1 / 3))
    return graph.edge_index, graph.edge_weight, n


def _mesh(n):
    side = round(n**0.5)
    ids = torch.arange(side * side).view(side, side)
    across = torch.stack([ids[:, :-1].flatten(), ids[:, 1:].flatten()])
    return _unweighted(torch.cat([across, torch.stack([ids[:-1], ids[1:]]).flatten(1)], 1), side**2)


def _shuffled_mesh(n):
    edge_index, weights, n = _mesh(n)
    return torch.randperm(n)[edge_index], weights, n


def _power_law(n):
    # Node k is drawn in proportion to k^(-2/3), which gives degrees an exponent of 2.5.
    pairs = (n * torch.rand(2, 9 * n, dtype=torch.float64) ** 3).long()
    pairs = torch.cat([pairs, torch.stack([torch.arange(1, n), pairs[0, : n - 1] // 2])], 1)
    return _unweighted(torch.randperm(n)[pairs[:, pairs[0] != pairs[1]]], n)


def _small_world(n):
    ring = torch.arange(n).repeat(3)
    ahead = (ring + torch.arange(1, 4).repeat_interleave(n)) % n
    ahead = torch.where(torch.rand(3 * n) < 0.05, (ring + torch.randint(1, n, (3 * n,))) % n, ahead)
    return _unweighted(torch.randperm(n)[torch.stack([ring, ahead])], n)


def _communities(n):
    """Groups of 500, with a mean degree of 60, a tenth of it between groups."""
    first, offsets = torch.randint(n, (30 * n,)), torch.randint(500, (30 * n,))
    second = torch.where(torch.rand(30 * n) < 0.1, first.roll(1), first // 500 * 500 + offsets) % n
    return _unweighted(torch.randperm(n)[torch.stack([first, second])[:, first != second]], n)


def _tree(n):
    children = torch.arange(1, n)
    return _unweighted(torch.stack([(children * torch.rand(n - 1)).long(), children]), n)


def _unweighted(pairs, n):
    keys = torch.cat([pairs[0] * n + pairs[1], pairs[1] * n + pairs[0]]).unique()
    return torch.stack([keys // n, keys % n]), torch.ones(len(keys)), n


SYNTHETIC = {
    "neighbours": _neighbours,
    "mesh": _mesh,
    "shuffled-mesh": _shuffled_mesh,
    "power-law": _power_law,
    # Nothing was tuned on these.
    "small-world": _small_world,
    "communities": _communities,
    "tree": _tree,
}


def workloads(names, sizes, device):
    """Yield each synthetic graph at each size, and each data set once."""
    for name in names:
        for size in sizes if name in SYNTHETIC else [None]:
            torch.manual_seed(0)
            yield name, load(name, size, device)


def load(name, size, device):
    if name in SYNTHETIC:
        parts = SYNTHETIC[name](size)
    else:
        data = dataset(name)
        weights = data.get("edge_weight", np.ones(data["edge_index"].shape[1]))
        batch = torch.tensor(data["batch"]).long() if "batch" in data else None
        edge_index = torch.tensor(data["edge_index"]).long()
        parts = edge_index, torch.tensor(weights).float(), int(data["num_nodes"]), batch
    return Workload(*(p.to(device) if isinstance(p, torch.Tensor) else p for p in parts))
