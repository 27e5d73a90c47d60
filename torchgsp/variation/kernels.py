"""The exact solution of a total variation problem, by minimum cuts (Hochbaum; Chambolle, Darbon).

The nodes whose values end above a level are one side of a minimum cut, in a network where each
node supplies ``mass * (y - level)`` and each edge carries at most ``lam * w``. So a connected group
of nodes is cut at the level that it would have as one plateau. If one side is empty, it is a
plateau. Otherwise each connected part goes on alone, and keeps the flow found so far.
"""

import math
from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic

from torchgsp.engine.cpu.launch import compiled, share
from torchgsp.variation.plateaus import CLEAR_STEP

Pointer = Any

_FAR = 2**31 - 2


class Network(NamedTuple):
    """Both arcs of every edge, in compressed rows. An arc's twin is its reverse."""

    num_nodes: int
    pointers: Pointer
    heads: Pointer
    twins: Pointer
    weights: Pointer


class Columns(NamedTuple):
    """The problems and their solutions. All but ``lam`` hold the nodes of one column after another.

    ``values`` starts as ``y``.
    """

    total: int
    lam: Pointer
    mass: Pointer
    values: Pointer
    plateaus: Pointer


class Work(NamedTuple):
    """A worker's state. A group is a stretch of ``nodes``, and ``stack`` holds those still to cut.

    ``cursor`` holds the columns begun, the height of the stack, and the nodes finished. An arc that
    has been cut has no capacity. A label is at most a node's distance from one that lacks flow.
    """

    capacity: Pointer
    flow: Pointer
    excess: Pointer
    nodes: Pointer
    labels: Pointer
    queue: Pointer
    is_marked: Pointer
    stack: Pointer
    cursor: Pointer


@intrinsic
def _part(typing: Any, pointer: Any, size: Any, number: Any) -> Any:
    """Return the pointer to one of several parts of equal size."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [builder.mul(values[1], values[2])])

    return pointer(pointer, types.int64, types.int64), build


@compiled
def advance(network: Network, columns: Columns, workers: int, shared: Work, budget: int) -> None:
    """Let each worker go on with its columns, for about ``budget`` visits to nodes."""
    size, arcs = network.num_nodes, network.pointers[network.num_nodes]
    start, stop = share(workers)
    for worker in range(start, stop):
        work = Work(
            _part(shared.capacity, arcs, worker),
            _part(shared.flow, arcs, worker),
            _part(shared.excess, size, worker),
            _part(shared.nodes, size, worker),
            _part(shared.labels, size, worker),
            _part(shared.queue, size, worker),
            _part(shared.is_marked, size, worker),
            _part(shared.stack, 2 * size, worker),
            _part(shared.cursor, 3, worker),
        )
        visits = 0
        while visits < budget:
            is_new = work.cursor[1] == 0
            column = worker + workers * (work.cursor[0] + is_new - 1)
            if column >= columns.total:
                break
            mass, values = _part(columns.mass, size, column), _part(columns.values, size, column)
            if is_new:
                _begin(network, work, columns.lam[column], mass, values)
            visits += _cut(network, work, mass, values, _part(columns.plateaus, size, column))


@compiled
def _begin(network: Network, work: Work, lam: float, mass: Pointer, values: Pointer) -> None:
    largest = 0.0
    for node in range(network.num_nodes):
        reach = 0.0 if mass[node] == 1 else math.inf
        for arc in range(network.pointers[node], network.pointers[node + 1]):
            work.capacity[arc], work.flow[arc] = lam * network.weights[arc], 0
            reach += work.capacity[arc]
        largest = max(largest, abs(values[node]))
        work.excess[node], values[node] = mass[node] * values[node], reach
    while (
        _cut_steep_edges(network, work, values, 2 * CLEAR_STEP * largest) > network.num_nodes // 8
    ):
        pass
    for node in range(network.num_nodes):
        work.nodes[node], work.labels[node], values[node] = node, 0, 0
    work.cursor[0] += 1
    _separate(network, work, 0, network.num_nodes)


@compiled
def _cut_steep_edges(network: Network, work: Work, reach: Pointer, margin: float) -> int:
    """Fill and cut the edges whose ends cannot meet, and count them.

    A node of mass 1 ends within ``reach`` of its excess: the capacity of its uncut edges.
    """
    excess, count = work.excess, 0
    for node in range(network.num_nodes):
        for arc in range(network.pointers[node], network.pointers[node + 1]):
            other, capacity = network.heads[arc], work.capacity[arc]
            step = excess[node] - reach[node] - excess[other] - reach[other]
            if (step > margin) & (capacity > 0):
                work.capacity[arc] = work.capacity[network.twins[arc]] = 0
                excess[node], excess[other] = excess[node] - capacity, excess[other] + capacity
                reach[node], reach[other] = reach[node] - capacity, reach[other] - capacity
                count += 1
    return count


@compiled
def _cut(network: Network, work: Work, mass: Pointer, values: Pointer, plateaus: Pointer) -> int:
    """Take a group from the stack, and finish it or split it. Return the visits to nodes."""
    work.cursor[1] -= 2
    start, stop = work.stack[work.cursor[1]], work.stack[work.cursor[1] + 1]
    nodes, size = work.nodes, stop - start
    total_excess = total_mass = 0.0
    for k in range(start, stop):
        total_excess += work.excess[nodes[k]]
        total_mass += mass[nodes[k]]
    rise = total_excess / total_mass
    for k in range(start, stop):
        work.excess[nodes[k]] -= mass[nodes[k]] * rise
        values[nodes[k]] += rise
        plateaus[nodes[k]] = start
    lower = visits = 1
    while size > 1:
        lower, has_excess = _label(network, work, start, stop)
        visits += size
        if not has_excess:
            break
        _push(network, work, lower)
    if 0 < lower < size:
        _separate(network, work, start, stop)
    else:
        work.cursor[2] += size
    return visits


@compiled
def _label(network: Network, work: Work, start: int, stop: int) -> tuple[int, bool]:
    """Queue the nodes that can pass flow to one that lacks it, nearest first.

    Return their number, and whether any of them has flow to pass.
    """
    labels, queue, tail = work.labels, work.queue, 0
    for k in range(start, stop):
        node = work.nodes[k]
        lacks = work.excess[node] < 0
        labels[node], queue[tail] = 0 if lacks else _FAR, node
        tail += lacks
    head, has_excess = 0, False
    while head < tail:
        node = queue[head]
        head += 1
        has_excess |= work.excess[node] > 0
        if tail == stop - start:
            continue
        for arc in range(network.pointers[node], network.pointers[node + 1]):
            other = network.heads[arc]
            if (labels[other] == _FAR) & (work.flow[arc] > -work.capacity[arc]):
                labels[other], queue[tail] = labels[node] + 1, other
                tail += 1
    return tail, has_excess


@compiled
def _push(network: Network, work: Work, count: int) -> None:
    """Push and relabel (Goldberg and Tarjan), until the labels are worth finding afresh.

    The first pass starts from the furthest node, so that it gathers the flow as it goes.
    """
    labels, queue, excess, is_queued = work.labels, work.queue, work.excess, work.is_marked
    for k in range(count):
        is_queued[queue[k]] = True
    # The queue is a ring, which is read and written downwards.
    head, tail, waiting, relabels = count - 1, count - 1, count, 0
    while waiting and (relabels < count + 8):
        node = queue[head]
        head, waiting, is_queued[node] = (head if head else count) - 1, waiting - 1, False
        left, label, nearest = excess[node], labels[node], _FAR
        if left <= 0:
            continue
        for arc in range(network.pointers[node], network.pointers[node + 1]):
            other, room = network.heads[arc], work.capacity[arc] - work.flow[arc]
            theirs = labels[other] if room > 0 else _FAR
            if theirs >= label:
                nearest = min(nearest, theirs)
                continue
            flow = work.capacity[arc] if room <= left else work.flow[arc] + left
            work.flow[arc], work.flow[network.twins[arc]] = flow, -flow
            excess[other] += min(room, left)
            left -= min(room, left)
            if excess[other] > 0 and not is_queued[other]:
                queue[tail], is_queued[other] = other, True
                tail, waiting = (tail if tail else count) - 1, waiting + 1
            if left == 0:
                break
        excess[node] = left
        if left > 0:
            labels[node], relabels = nearest + 1 if nearest < count else _FAR, relabels + 1
            if nearest < count:
                queue[tail], is_queued[node] = node, True
                tail, waiting = (tail if tail else count) - 1, waiting + 1


@compiled
def _separate(network: Network, work: Work, start: int, stop: int) -> None:
    """Cut the labelled nodes from the others, and stack the connected parts, lower side first."""
    nodes, labels, is_placed, tail = work.nodes, work.labels, work.is_marked, start
    for k in range(start, stop):
        work.queue[k], is_placed[nodes[k]] = nodes[k], False
    for is_upper in False, True:
        for k in range(start, stop):
            seed = work.queue[k]
            if is_placed[seed] or (labels[seed] == _FAR) != is_upper:
                continue
            first = head = tail
            nodes[tail], is_placed[seed] = seed, True
            tail += 1
            while head < tail:
                node = nodes[head]
                head += 1
                for arc in range(network.pointers[node], network.pointers[node + 1]):
                    other = network.heads[arc]
                    if (labels[other] == _FAR) != is_upper:
                        work.capacity[arc] = work.flow[arc] = 0
                    elif (work.capacity[arc] > 0) & (not is_placed[other]):
                        nodes[tail], is_placed[other] = other, True
                        tail += 1
            work.stack[work.cursor[1]], work.stack[work.cursor[1] + 1] = first, tail
            work.cursor[1] += 2
