"""An order of elimination with little fill: Amestoy, Davis and Duff's approximate minimum degree.

Eliminating a node joins all its neighbours. That clique is kept as a list of its members, an
*element*. Nodes with the same neighbours are merged and eliminated together. Unlike a library's,
this search gives up as soon as the factorisation is known to cost too much.
"""

import numpy as np
import scipy.sparse

from torchgsp.engine.host import Vector, run_on_host


def minimum_degree(links: scipy.sparse.csr_array, budget: int) -> np.ndarray | None:
    """Order a symmetric pattern without diagonal, unless over ``budget`` multiplications follow."""
    size, entries = links.shape[0], links.nnz
    lists = np.empty(8 * (entries + size), np.int32)
    lists[:entries] = links.indices
    start, order = links.indptr.astype(np.int64), np.empty(size, np.int32)
    length, finished = np.diff(start).astype(np.int32), np.zeros(1, np.int64)
    run_on_host(
        _eliminate, size, len(lists), budget, lists, start, length, length.copy(),
        np.zeros(size, np.int32), np.ones(size, np.int32), np.ones(size, np.int64),
        *np.full((5, size), -1, np.int32), np.arange(size, dtype=np.int32), order, finished,
    )  # fmt: skip
    return order if finished[0] else None


def _eliminate(
    nodes: int, room: int, budget: int, lists: Vector, start: Vector, length: Vector,
    degree: Vector, elements: Vector, weight: Vector, mark: Vector, head: Vector, after: Vector,
    before: Vector, bucket: Vector, follower: Vector, last: Vector, order: Vector, finished: Vector,
) -> None:  # fmt: skip
    """A node's list holds its ``elements`` and then its neighbours; an element's, its members.

    ``weight`` counts the nodes that one stands for, which ``follower`` and ``last`` chain together.
    It is negated inside the newest element. ``head``, ``after`` and ``before`` link the nodes of
    each degree. An element's ``mark`` is zero once another has absorbed it.
    """
    count = nodes
    for node in range(nodes):
        if degree[node] > 10 * nodes**0.5:  # A hub would be scanned over and over. It goes last.
            count -= 1
            order[count], weight[node] = node, 0
        else:
            after[node], head[degree[node]] = head[degree[node]], node
            if after[node] >= 0:
                before[after[node]] = node

    done, least, stamp, cost, free = 0, 0, 2, 0.0, start[nodes]
    while done < count:
        while head[least] < 0:
            least += 1
        if free + least > room or cost + float(least) ** 3 / 6 > budget:
            return
        pivot = head[least]
        head[least] = after[pivot]
        if after[pivot] >= 0:
            before[after[pivot]] = -1

        # The new element: the members of the pivot's elements, and its neighbours.
        first, members, weight[pivot] = free, 0, 0
        for k in range(elements[pivot] + 1):
            begin, end = start[pivot] + k, start[pivot] + length[pivot]
            if k < elements[pivot]:
                element = lists[begin]
                begin, end, mark[element] = start[element], start[element] + length[element], 0
            for at in range(begin, end):
                node = lists[at]
                if weight[node] > 0:
                    members += weight[node]
                    weight[node], lists[free] = -weight[node], node
                    free += 1
                    if after[node] >= 0:
                        before[after[node]] = before[node]
                    if before[node] >= 0:
                        after[before[node]] = after[node]
                    else:
                        head[degree[node]] = after[node]

        # For each element beside it, mark - stamp becomes the number of its members outside.
        for member in range(first, free):
            node = lists[member]
            for at in range(start[node], start[node] + elements[node]):
                element = lists[at]
                if mark[element] >= stamp:
                    mark[element] += weight[node]
                elif mark[element]:
                    mark[element] = stamp + degree[element] + weight[node]

        # Drop what the new element covers from its members' lists, and hash what is left.
        for member in range(first, free):
            node = lists[member]
            begin = kept = start[node]
            outside = code = 0
            cost += 4 * length[node]
            for at in range(begin, begin + elements[node]):
                element = lists[at]
                if mark[element] > stamp:
                    outside, code = outside + mark[element] - stamp, code + int(element)
                    lists[kept], kept = element, kept + 1
                else:
                    mark[element] = 0
            middle = kept
            for at in range(begin + elements[node], begin + length[node]):
                other = lists[at]
                if weight[other] > 0:
                    outside, code = outside + weight[other], code + int(other)
                    lists[kept], kept = other, kept + 1
            if outside == 0:
                members, weight[node] = members + weight[node], 0
                follower[last[pivot]], last[pivot] = node, last[node]
                continue
            lists[kept] = lists[middle]
            lists[middle] = lists[begin]
            lists[begin], degree[node] = pivot, min(degree[node], outside)
            elements[node], length[node] = middle - begin + 1, kept - begin + 1
            code %= nodes
            before[node], after[node], bucket[code] = code, bucket[code], node
        stamp += nodes + 1

        # Merge the members whose lists are equal.
        for member in range(first, free):
            if weight[lists[member]] == 0:
                continue
            code = before[lists[member]]
            node, bucket[code] = bucket[code], -1
            while node >= 0 and after[node] >= 0:
                for at in range(start[node] + 1, start[node] + length[node]):
                    mark[lists[at]] = stamp
                previous, other = node, after[node]
                while other >= 0:
                    at, end = start[other] + 1, start[other] + length[other]
                    while at < end and mark[lists[at]] == stamp:
                        at += 1
                    if at == end and length[other] == length[node]:
                        weight[node], weight[other] = weight[node] + weight[other], 0
                        follower[last[node]], last[node] = other, last[other]
                        after[previous] = after[other]
                    else:
                        previous = other
                    other = after[other]
                node, stamp = after[node], stamp + 1

        node, height = pivot, float(members)
        while node >= 0:
            order[done], node, done = node, follower[node], done + 1
            cost, height = cost + height * height / 2, height + 1

        end, free = free, first
        for member in range(first, end):
            node = lists[member]
            if weight[node] < 0:
                weight[node], lists[free], free = -weight[node], node, free + 1
                degree[node] = min(degree[node] + members, count - done) - weight[node]
                before[node], after[node] = -1, head[degree[node]]
                if after[node] >= 0:
                    before[after[node]] = node
                head[degree[node]], least = node, min(least, int(degree[node]))
        start[pivot], length[pivot], degree[pivot] = first, free - first, members
    finished[0] = 1
