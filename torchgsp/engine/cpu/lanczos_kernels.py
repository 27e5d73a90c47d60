"""The kernels of Lanczos' method, which keeps the graphs of a batch apart."""

from torchgsp.engine.base import BREAKDOWN
from torchgsp.engine.cpu.kernels import Block, Matrix, Pointer, product
from torchgsp.engine.cpu.lanes import HEIGHT
from torchgsp.engine.cpu.launch import barrier, compiled, share, thread_count, thread_number


@compiled
def _collect(sums: Pointer, size: int, out: Pointer, start: int, power: float) -> None:
    """Add up and clear the threads' sums for each of ``size`` graphs."""
    barrier()
    first, last = share(size)
    for graph in range(first, last):
        total = 0.0
        for thread in range(thread_count()):
            for at in range(HEIGHT * graph, HEIGHT * graph + HEIGHT):
                total += sums[at + thread * HEIGHT * (size + 8)]
                sums[at + thread * HEIGHT * (size + 8)] = 0
        out[start + graph] = total**power
    barrier()


@compiled
def lanczos(
    matrix: Matrix, x: Block, image: Block, vectors: Pointer, size: int, graphs: Pointer,
    factors: Pointer, count: int, scalars: Pointer, weights: Pointer, sums: Pointer,
) -> None:  # fmt: skip
    """``x`` and ``image`` are the first two ``vectors``. ``sums`` starts as zeros.

    A thread has ``HEIGHT`` sums for each graph, so that no addition waits for the one before it,
    and some spare ones, so that threads share no cache line.
    """
    rows, own = HEIGHT * matrix.slices, thread_number() * HEIGHT * (size + 8)
    first, last = share(matrix.num_chunks)
    first, last = matrix.chunks[first], matrix.chunks[last]
    for k in range(count):
        norms, diagonal = (2 * k + 1) * size, (2 * k + 2) * size
        for s in range(first, last):
            image[s] = product(matrix, x, s)
        for row in range(HEIGHT * first, HEIGHT * last):
            graph = graphs[row]
            norm = scalars[norms + graph]
            inverse = 1 / norm if norm > BREAKDOWN else 0.0
            w = vectors[rows + row] * factors[graph] * inverse - norm * vectors[2 * rows + row]
            vectors[rows + row], vectors[2 * rows + row] = w, vectors[row] * inverse
            sums[own + HEIGHT * graph + row % HEIGHT] += w * vectors[2 * rows + row]
        _collect(sums, size, scalars, diagonal, 1.0)
        for row in range(HEIGHT * first, HEIGHT * last):
            graph, v = graphs[row], vectors[2 * rows + row]
            vectors[row] = w = vectors[rows + row] - scalars[diagonal + graph] * v
            vectors[3 * rows + row] += weights[k * size + graph] * v
            sums[own + HEIGHT * graph + row % HEIGHT] += w * w
        _collect(sums, size, scalars, diagonal + size, 0.5)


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
