"""Choosing the nodes to label next."""

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.graph import Graph
from torchgsp.learning.label_filter import ssl_filter
from torchgsp.learning.sources import as_sources


@torch.no_grad()
def suggest_labels(
    graph: Graph, labels: ArrayLike, count: int, generator: torch.Generator | None = None
) -> Tensor:
    """Return ``count`` unlabelled nodes that are worth labelling next, the most useful first."""
    known = as_sources(graph, labels).nodes
    size, device = graph.num_nodes, graph.device
    if checks.require_count(count, "count", 0) > size - len(known):
        raise ValueError(f"count is {count}, but only {size - len(known)} nodes have no label")
    generator = generator or torch.Generator().manual_seed(0)
    noise = torch.randn(size, 64, generator=generator, device=generator.device).to(device)
    rows = torch.nn.functional.normalize(ssl_filter(graph, noise, 20.0))
    order = torch.randperm(size, generator=generator, device=generator.device).to(device)
    sample = order[~torch.isin(order, known)][: count + 1000]
    similar = rows[sample] @ rows[sample].T
    covered = torch.cat([rows[sample] @ rows[known].T, 0 * similar[:, :1]], 1).amax(1)
    chosen = known[:0]
    for _ in range(count):
        best = (similar - covered).clamp(min=0).sum(1).index_fill(0, chosen, -1).argmax()
        covered, chosen = covered.maximum(similar[best]), torch.cat([chosen, best[None]])
    return sample[chosen]
