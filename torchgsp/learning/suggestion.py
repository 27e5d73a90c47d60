"""Choosing the nodes to label next.

Random signals are smoothed on the graph, so that two nodes' rows are alike to the extent that a
label on one would reach the other. Nodes are then chosen greedily so that each node is like some
labelled one: the facility location problem, solved on samples of the nodes.
"""

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import exact_product, opaque, scatter_max, without_autocast
from torchgsp.graph import Adjacency, Graph, adjacency_of
from torchgsp.learning.classification import classify
from torchgsp.learning.degrees import log_degrees
from torchgsp.learning.sources import as_sources
from torchgsp.linalg import Stopping, System, solve
from torchgsp.monitor import current_task, leading

_SIGNALS = 64
# On a surface, smoothing twice with this alpha for each node a label reaches about as far as it.
_ALPHA_A_NODE = 1 / 15
_ALPHAS = (15.0, 500.0)
_ROUGHLY = 3e-3
_CANDIDATES, _CLIENTS, _PICKS_A_SAMPLE = 768, 1536, 128
_LABELS_A_PRODUCT = 2048
# A label on a well-connected node reaches further, and is more typical of its surroundings.
_DEGREE_POWER = 0.5
# A node that the labels so far are sure of still counts this much.
_LEAST_DOUBT = 0.2
_FEW_COMPONENTS = 10


@opaque
@without_autocast
@torch.no_grad()
@leading("suggesting")
def suggest_labels(
    graph: Graph, labels: ArrayLike, count: int, generator: torch.Generator | None = None
) -> Tensor:
    """Return ``count`` unlabelled nodes that are worth labelling next, the most useful first.

    They are well-connected nodes that together raise ``Σᵢ doubt(i) · maxⱼ similarity(i, j)``, where
    ``j`` runs over the labelled nodes. A node's doubt grows with its second score over its first
    under the labels so far, so several small batches do a little better than one large one.

    Every component without a label gets one, if the batch is large enough. The exception is a
    crowd of tiny components, which may not take more than half of all labels, or 10.

    Args:
        graph: The graph.
        labels: ``(N,)`` integers, with -1 for an unlabelled node. All may be -1.
        count: How many nodes to return.
        generator: The source of randomness. Without one, every call gives the same nodes.

    Example:
        >>> triangles = Graph.from_edges([[0, 1, 2, 3, 4, 5], [1, 2, 0, 4, 5, 3]])
        >>> suggest_labels(triangles, [0, -1, -1, -1, -1, -1], 1) >= 3
        tensor([True])
    """
    sources, adjacency = as_sources(graph, labels), adjacency_of(graph)
    known, size = sources.nodes, graph.num_nodes
    count = checks.require_count(count, "count", 0)
    if count > size - len(known):
        raise ValueError(f"count is {count}, but only {size - len(known)} nodes have no label")
    if count == 0:
        return known[:0]
    generator = generator or torch.Generator("cpu").manual_seed(0)
    doubts = adjacency.mass.new_ones(size, dtype=torch.float32)
    if len(sources.classes) > 1:
        first, second = classify(graph, labels, balance=1.0).probabilities.topk(2).values.T
        doubts = _LEAST_DOUBT + (second / first).float()

    places = _Places(adjacency, size / (len(known) + count), generator)
    chosen = known[:0]
    while len(chosen) < count:
        current_task().reach((1 + len(chosen) / count) / 2)
        picks = min(_PICKS_A_SAMPLE, count - len(chosen))
        chosen = torch.cat([chosen, places.pick(torch.cat([known, chosen]), doubts, picks)])
    return _cover_components(adjacency, known, chosen)


class _Places:
    """The nodes as unit vectors, from random signals that were smoothed to suit ``spacing``."""

    def __init__(self, adjacency: Adjacency, spacing: float, generator: torch.Generator) -> None:
        self._generator, self._components = generator, adjacency.components()
        self._log_degrees = log_degrees(adjacency)
        alpha = min(max(_ALPHA_A_NODE * spacing, _ALPHAS[0]), _ALPHAS[1])
        strength = torch.tensor(alpha, dtype=torch.float64, device="cpu")
        shape, device = (len(self._components), _SIGNALS), generator.device
        rows = torch.randn(shape, generator=generator, dtype=torch.float32, device=device)
        rows = rows.to(self._components.device)
        for done in range(2):
            current_task().reach(done / 4)
            stopping = Stopping(_ROUGHLY, 1 + 2 * alpha, single=True)
            rows = solve(System(adjacency.normalized(), 1.0, strength), rows, stopping).x
        rows *= (adjacency.scale / adjacency.scale.median()).clamp(1e-12, 1e12).float()[:, None]
        # What all nodes share would make them all alike.
        rows -= rows[self._sample(torch.zeros_like(self._log_degrees), _CLIENTS)].median(0).values
        self._rows = rows.div_(rows.norm(dim=1, keepdim=True).clamp_(min=1e-30))

    def _sample(self, log_weights: Tensor, count: int) -> Tensor:
        """Draw without replacement, by Gumbel's trick."""
        noise = torch.empty_like(log_weights, device=self._generator.device)
        noise = noise.exponential_(generator=self._generator).clamp_(min=1e-30).log_()
        return (log_weights - noise.to(log_weights.device)).topk(min(count, len(noise))).indices

    def _similarities(self, nodes: Tensor, others: Tensor) -> Tensor:
        cosines = exact_product(self._rows[nodes], self._rows[others].T).clamp_(min=0)
        return cosines.square_().mul_(self._components[nodes, None] == self._components[others])

    def pick(self, labelled: Tensor, doubts: Tensor, count: int) -> Tensor:
        """Choose among a sample of candidates, for what they do for a sample of clients."""
        log_weights = (2 * self._log_degrees).index_fill_(0, labelled, -torch.inf)
        candidates = self._sample(log_weights, min(_CANDIDATES, len(doubts) - len(labelled)))
        clients = self._sample(torch.zeros_like(doubts), _CLIENTS)
        doubts = doubts[clients, None]
        served = torch.zeros_like(doubts)
        for some in labelled.split(_LABELS_A_PRODUCT) if len(labelled) else ():
            served = served.maximum(self._similarities(clients, some).amax(1, keepdim=True))

        # What each candidate would add for each client. A pick changes only the rows it serves.
        offers = self._similarities(clients, candidates).sub_(served).clamp_(min=0).mul_(doubts)
        gains, picks = offers.sum(0), []
        merits = (_DEGREE_POWER * self._log_degrees[candidates]).exp()
        for _ in range(count):
            best = torch.where(merits > 0, merits * gains.clamp(min=1e-3), -1).argmax()[None]
            merits.index_fill_(0, best, 0)
            taken = offers.index_select(1, best)
            rows = taken[:, 0].nonzero()[:, 0]
            before = offers.index_select(0, rows)
            after = (before - taken.index_select(0, rows)).clamp_(min=0)
            gains -= before.sub_(after).sum(0)
            offers.index_copy_(0, rows, after)
            picks.append(best)
        return candidates[torch.cat(picks)]


def _cover_components(adjacency: Adjacency, known: Tensor, chosen: Tensor) -> Tensor:
    """Give up the last choices, for the best-connected node of each component that needs one."""
    components, total = adjacency.components(), len(known) + len(chosen)
    sizes = components.bincount()
    is_bare = torch.ones_like(sizes, dtype=torch.bool).index_fill_(0, components[known], False)
    is_tiny = is_bare & (2 * total * sizes < len(components))
    is_needed = is_bare
    if is_bare.sum() > len(chosen) or is_tiny.sum() > max(_FEW_COMPONENTS, total / 2):
        is_needed = is_bare & ~is_tiny
    missed = is_needed.clone().index_fill_(0, components[chosen], False).nonzero()[:, 0]

    # The first choice in a component without a label stays.
    own, ranks = components[chosen], torch.arange(len(chosen), 0, -1, device=chosen.device)
    stays = is_bare[own] & (scatter_max(ranks, own, len(sizes))[own] == ranks)
    spare = (~stays).nonzero()[:, 0]
    missed = missed[sizes[missed].argsort(descending=True, stable=True)][: len(spare)]
    is_kept = torch.ones_like(stays).index_fill_(0, spare[len(spare) - len(missed) :], False)

    is_hub = adjacency.mass == scatter_max(adjacency.mass, components, len(sizes))[components]
    hubs = is_hub.nonzero()[:, 0]
    return torch.cat([chosen[is_kept], scatter_max(hubs, components[hubs], len(sizes))[missed]])
