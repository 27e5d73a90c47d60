"""The kernels of Lanczos' method, which keeps the graphs of a batch apart."""

from torchgsp.engine.base import BREAKDOWN
from torchgsp.engine.cpu.kernels import Block, Matrix, Pointer, per_graph, product
from torchgsp.engine.cpu.lanes import above, add_by_graph, filled, ratio
from torchgsp.engine.cpu.launch import barrier, compiled, share, thread_count, thread_number

# Between two threads' sums, so that they share no cache line.
GAP = 8


@compiled
def _collect(sums: Pointer, size: int, out: Pointer, row: int, power: float) -> None:
    """Add up and clear the threads' sums for each of ``size`` graphs."""
    barrier()
    first, last = share(size)
    for graph in range(first, last):
        total = 0.0
        for thread in range(thread_count()):
            total += sums[graph + thread * (size + GAP)]
            sums[graph + thread * (size + GAP)] = 0
        out[row * size + graph] = total**power
    barrier()


@compiled
def lanczos(
    matrix: Matrix, x: Block, image: Block, last: Block, total: Block, size: int, graphs: Pointer,
    factors: Pointer, count: int, scalars: Pointer, weights: Pointer, sums: Pointer,
) -> None:  # fmt: skip
    """``sums`` starts as zeros. A single graph's sum stays in registers until the last slice."""
    own, (start, stop) = thread_number() * (size + GAP), share(matrix.num_chunks)
    start, stop, zero = matrix.chunks[start], matrix.chunks[stop], filled(x, 0.0)
    for k in range(count):
        dot = zero
        for s in range(start, stop):
            norm = per_graph(x, scalars, 2 * k + 1, size, graphs, s)
            inverse = ratio(above(norm, filled(x, BREAKDOWN)), norm)
            factor = per_graph(x, factors, 0, size, graphs, s) * inverse
            w, v = factor * product(matrix, x, s) - norm * last[s], x[s] * inverse
            image[s], last[s], dot = w, v, dot + w * v
            if size > 1 or s == stop - 1:
                add_by_graph(dot, sums, own, graphs, s)
                dot = zero
        _collect(sums, size, scalars, 2 * k + 2, 1.0)
        for s in range(start, stop):
            x[s] = w = image[s] - per_graph(x, scalars, 2 * k + 2, size, graphs, s) * last[s]
            total[s] += per_graph(x, weights, k, size, graphs, s) * last[s]
            dot += w * w
            if size > 1 or s == stop - 1:
                add_by_graph(dot, sums, own, graphs, s)
                dot = zero
        _collect(sums, size, scalars, 2 * k + 3, 0.5)


@compiled
def _factorise(
    shift: float, a: Pointer, b: Pointer, first: int, last: int, pivots: Pointer
) -> bool:
    """Eliminate ``shift - T`` from the bottom, and tell whether it is positive definite."""
    pivot = 1e300
    for k in range(last - 1, first - 1, -1):
        pivots[k] = pivot = shift - a[k] - b[k] * b[k] / pivot
        if pivot <= 0:
            return False
    return True


@compiled
def top_eigenpairs(
    size: int, steps: int, a: Pointer, b: Pointer, values: Pointer, vectors: Pointer
) -> None:
    """Bisect for each value, and take one step of inverse iteration from the first unit vector."""
    first, last = share(size)
    for graph in range(first, last):
        start, stop, low, high = graph * steps, (graph + 1) * steps, 0.0, 2.0
        while high - low > 2e-16 * (1 + high):
            middle = (low + high) / 2
            is_above = _factorise(middle, a, b, start, stop, vectors)
            low, high = (low, middle) if is_above else (middle, high)
        _factorise(high + 1e-14, a, b, start, stop, vectors)
        values[graph], vectors[start] = low, 1.0
        for k in range(start + 1, stop):
            vectors[k] = vectors[k - 1] * b[k - 1] / vectors[k]
