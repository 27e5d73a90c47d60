"""The sparse factorisation ``L D Lᵀ`` on the host, row by row, for graphs with small separators."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from torchgsp.engine.host import Vector, run_on_host
from torchgsp.linalg.minimum_degree import minimum_degree


class Factor(NamedTuple):
    """``L`` by columns and the inverse of ``D``, for the nodes in ``order``."""

    order: np.ndarray
    pointers: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    inverse_pivots: np.ndarray

    def solve(self, block: np.ndarray) -> np.ndarray:
        """Solve for each of an even number of rows, whose nodes are in ``order``."""
        size, result = len(self.order), np.empty_like(block)
        for row in range(0, len(block), 2):
            pair = slice(row, row + 2)
            run_on_host(
                _solve_pair,
                size,
                *self[1:],
                block[pair].ravel(),
                result[pair].ravel(),
                np.empty(2 * size),
            )
        return result


def factorise(links: scipy.sparse.csr_array, diagonal: np.ndarray, budget: int) -> Factor | None:
    """Factorise the positive definite ``links + diagonal``, if ``budget`` multiplications do."""
    if (order := minimum_degree(links, budget)) is None:
        return None
    size, pattern = len(order), (links.indptr.astype(np.int64), links.indices.astype(np.int32))
    rank, parent, counts, *work = np.zeros((6, size), np.int32)
    run_on_host(_analyse, size, *pattern, order, rank, parent, counts, *work)
    if np.square(counts, dtype=np.float64).sum() / 2 > budget:
        return None
    pointers = np.append(0, counts.cumsum(dtype=np.int64))
    factor = Factor(
        order, pointers, np.empty(pointers[-1], np.int32), np.empty(pointers[-1]), diagonal[order]
    )
    run_on_host(
        _factorise, size, *pattern, links.data, rank, parent, *factor, pointers[:-1].copy(),
        np.zeros(size), *work[:2],
    )  # fmt: skip
    return factor


def _analyse(
    size: int, starts: Vector, neighbours: Vector, order: Vector, rank: Vector, parent: Vector,
    counts: Vector, tree: Vector, entries: Vector, seen: Vector,
) -> None:  # fmt: skip
    """Find the elimination tree and the length of each column, and put subtrees side by side."""
    for row in range(size):
        rank[order[row]] = row
    for row in range(size):
        tree[row], seen[row] = -1, row
        for at in range(starts[order[row]], starts[order[row] + 1]):
            column = rank[neighbours[at]]
            while column < row and seen[column] != row:
                if tree[column] < 0:
                    tree[column] = row
                entries[column], seen[column] = entries[column] + 1, row
                column = tree[column]

    # `seen` first counts each row's descendants, and then holds the last place left for them.
    for row in range(size):
        seen[row] = 0
    for row in range(size):
        if tree[row] >= 0:
            seen[tree[row]] += seen[row] + 1
    top = size - 1
    for row in range(size - 1, -1, -1):
        above = tree[row]
        if above < 0:
            place, top = top, top - seen[row] - 1
        else:
            place, seen[above] = seen[above], seen[above] - seen[row] - 1
        seen[row], rank[order[row]], counts[place] = place - 1, place, entries[row]
        parent[place] = -1 if above < 0 else rank[order[above]]
    for node in range(size):
        order[rank[node]] = node


def _factorise(
    size: int, starts: Vector, neighbours: Vector, weights: Vector, rank: Vector, parent: Vector,
    order: Vector, pointers: Vector, rows: Vector, values: Vector, pivots: Vector, ends: Vector,
    dense: Vector, seen: Vector, stack: Vector,
) -> None:  # fmt: skip
    """Each row of L is a triangular solve, whose pattern is a subtree of the elimination tree."""
    for row in range(size):
        top, seen[row] = size, row
        for at in range(starts[order[row]], starts[order[row] + 1]):
            column, depth = rank[neighbours[at]], 0
            if column < row:
                dense[column] = weights[at]
                while seen[column] != row:
                    stack[depth], seen[column], depth = column, row, depth + 1
                    column = parent[column]
                for k in range(depth - 1, -1, -1):
                    top -= 1
                    stack[top] = stack[k]
        pivot = pivots[row]
        for k in range(top, size):
            column = stack[k]
            value, dense[column], end = dense[column], 0.0, ends[column]
            for at in range(pointers[column], end):
                dense[rows[at]] -= values[at] * value
            rows[end], values[end], ends[column] = row, value * pivots[column], end + 1
            pivot -= value * values[end]
        pivots[row] = 1 / pivot


def _solve_pair(
    size: int, pointers: Vector, rows: Vector, values: Vector, inverse_pivots: Vector,
    given: Vector, result: Vector, pairs: Vector,
) -> None:  # fmt: skip
    """Two vectors cost little more than one, since the time goes into reading L."""
    for node in range(size):
        pairs[2 * node], pairs[2 * node + 1] = given[node], given[size + node]
    for column in range(size):
        first, second = pairs[2 * column], pairs[2 * column + 1]
        for at in range(pointers[column], pointers[column + 1]):
            row, value = 2 * rows[at], values[at]
            pairs[row], pairs[row + 1] = pairs[row] - value * first, pairs[row + 1] - value * second
    for column in range(size - 1, -1, -1):
        first = pairs[2 * column] * inverse_pivots[column]
        second = pairs[2 * column + 1] * inverse_pivots[column]
        for at in range(pointers[column + 1] - 1, pointers[column] - 1, -1):
            row, value = 2 * rows[at], values[at]
            first, second = first - value * pairs[row], second - value * pairs[row + 1]
        pairs[2 * column] = result[column] = first
        pairs[2 * column + 1] = result[size + column] = second
