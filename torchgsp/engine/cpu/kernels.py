"""The kernels that work on blocks. ``engine.base`` defines what they compute."""

from typing import Any, NamedTuple, TypeAlias

from torchgsp.engine.cpu.lanes import (
    HEIGHT,
    above,
    add_row_sums,
    block_at,
    by_column,
    by_graph,
    by_row,
    column_sums,
    filled,
    gather,
    is_zero,
    larger,
    prefetch,
    put_row,
    ratio,
    select,
)
from torchgsp.engine.cpu.launch import barrier, compiled, share, thread_count, thread_number

# Types that exist only while a kernel is compiled.
Block: TypeAlias = Any
Lanes: TypeAlias = Any
Pointer: TypeAlias = Any

# Besides its entries, a row costs about as much as this many.
ROW_COST = 4


class Matrix(NamedTuple):
    """An operator in sliced ELLPACK form.

    Slice ``s`` has the groups from ``pointers[s]`` on. A group holds one entry for each of the
    slice's rows, and the diagonal follows the last group. Sums are taken over ``chunks`` of slices,
    which hold equal work, so that they do not depend on the number of threads.
    """

    slices: int
    pointers: Pointer
    columns: Pointer
    num_chunks: int
    chunks: Pointer
    entries: Pointer
    damping: Block
    is_masked: bool
    free: Block


class Run(NamedTuple):
    """The arguments of ``recur``. ``terms`` holds the addresses of blocks such as ``like``."""

    steps: int
    like: Block
    terms: Pointer
    scalars: Pointer
    gains: Pointer
    num_graphs: int
    graphs: Pointer
    num_inputs: int
    inputs: Block
    num_outputs: int
    outputs: Block


@compiled
def product(matrix: Matrix, x: Block, s: int) -> Lanes:
    """Return slice ``s`` of ``A @ x``."""
    total = by_row(x, matrix.entries, matrix.pointers[matrix.slices] + s) * x[s]
    for group in range(matrix.pointers[s], matrix.pointers[s + 1]):
        prefetch(x, matrix.columns, group)
        total += by_row(x, matrix.entries, group) * gather(x, matrix.columns, group)
    return total


@compiled
def per_graph(like: Block, table: Pointer, row: int, size: int, graphs: Pointer, s: int) -> Lanes:
    """Spread one row of a table, with a column for each of ``size`` graphs, over slice ``s``."""
    return by_graph(like, table, row * size, graphs, s) if size > 1 else filled(like, table[row])


@compiled
def _gain(run: Run, index: int, s: int) -> Lanes:
    return per_graph(run.like, run.gains, index, run.num_graphs, run.graphs, s)


@compiled
def _step(matrix: Matrix, run: Run, k: int, start: int, stop: int) -> None:
    like, terms, scalars = run.like, run.terms, run.scalars
    z, x, out = block_at(like, terms[k]), block_at(like, terms[k + 1]), block_at(like, terms[k + 2])
    a, b, c = scalars[3 * k] * by_column(matrix.damping, 0), scalars[3 * k + 1], scalars[3 * k + 2]
    # Three terms are in registers at once, so the outputs are touched on every third step only.
    touched = run.num_outputs if (run.steps - 1 - k) % 3 == 0 else 0
    multiplies, reads_z = scalars[3 * k] != 0, c != 0 or (touched > 0 and k > 1)
    for s in range(start, stop):
        new = a * product(matrix, x, s) if multiplies else filled(x, 0.0)
        own, older = x[s], z[s] if reads_z else filled(z, 0.0)
        new += b * own + c * older
        for j in range(run.num_inputs):
            new += _gain(run, k * run.num_inputs + j, s) * run.inputs[j * matrix.slices + s]
        if matrix.is_masked:
            new *= matrix.free[s]
        out[s] = new
        for j in range(touched):
            total = run.outputs[j * matrix.slices + s] + _gain(run, k * touched + j, s) * new
            if k > 0:
                total += _gain(run, (k - 1) * touched + j, s) * own
            if k > 1:
                total += _gain(run, (k - 2) * touched + j, s) * older
            run.outputs[j * matrix.slices + s] = total


@compiled
def _first_band(matrix: Matrix, bands: Pointer, thread: int) -> int:
    work = (matrix.pointers[matrix.slices] + ROW_COST * matrix.slices) * thread // thread_count()
    band = 0
    while matrix.pointers[bands[band]] + ROW_COST * bands[band] < work:
        band += 1
    return band


@compiled
def recur(matrix: Matrix, run: Run, bands: Pointer, depth: int) -> None:
    """Take ``depth`` steps in each pass over memory (Alappat, Hager, Schenk and Wellein).

    A band of slices touches only the bands beside it. So a step can follow the one before it at a
    distance of one band, while that is still in cache. Each step stays one band further from those
    of other threads, and the wedges that this leaves are filled in afterwards.
    """
    first = _first_band(matrix, bands, thread_number())
    last = _first_band(matrix, bands, thread_number() + 1)
    left, right = bands[first] > 0, bands[last] < matrix.slices
    for done in range(0, run.steps, depth):
        count = min(depth, run.steps - done)
        for front in range(first, last + count - 1):
            for k in range(count):
                if first + k * left <= front - k < last - k * right:
                    _step(matrix, run, done + k, bands[front - k], bands[front - k + 1])
        barrier()
        for k in range(1, count):
            inner = min(first + k * left, last)
            _step(matrix, run, done + k, bands[first], bands[inner])
            _step(matrix, run, done + k, bands[max(last - k * right, inner)], bands[last])
            barrier()


@compiled
def _totals(partials: Block, part: int, chunks: int) -> Lanes:
    total = filled(partials, 0.0)
    for chunk in range(part * chunks, (part + 1) * chunks):
        total += partials[chunk]
    return column_sums(total)


@compiled
def conjugate_gradient(
    matrix: Matrix, x: Block, r: Block, p: Block, q: Block, z: Block,
    count: int, dots: Block, targets: Block, partials: Block,
) -> None:  # fmt: skip
    """``partials`` has room for three slices a chunk."""
    chunks, slices, damping = matrix.num_chunks, matrix.slices, by_column(matrix.damping, 0)
    first, last = share(chunks)
    for chunk in range(first, last):
        rz = filled(x, 0.0)
        for s in range(chunk * slices // chunks, (chunk + 1) * slices // chunks):
            rz += r[s] * z[s]
        partials[chunk] = rz
    barrier()
    rr, rz, last_rz = by_column(dots, 0), _totals(partials, 0, chunks), by_column(dots, 1)
    for k in range(1, count + 1):
        moves = above(rr, by_column(targets, 0))
        if is_zero(moves):
            break
        kept = select(moves, ratio(rz, last_rz), filled(x, 1.0))
        for s in range(first * slices // chunks, last * slices // chunks):
            p[s] = moves * z[s] + kept * p[s]
        barrier()
        for chunk in range(first, last):
            pq = filled(x, 0.0)
            for s in range(matrix.chunks[chunk], matrix.chunks[chunk + 1]):
                image = p[s] - damping * product(matrix, p, s)
                if matrix.is_masked:
                    image *= matrix.free[s]
                q[s] = image
                pq += p[s] * image
            partials[chunks + chunk] = pq
        barrier()
        pq = _totals(partials, 1, chunks)
        length = moves * ratio(rz, pq)
        for chunk in range(first, last):
            rr = filled(x, 0.0)
            for s in range(chunk * slices // chunks, (chunk + 1) * slices // chunks):
                x[s] += length * p[s]
                residual = r[s] - length * q[s]
                r[s] = residual
                rr += residual * residual
            partials[2 * chunks + chunk] = rr
        barrier()
        last_rz = select(moves, rz, last_rz)
        rr = rz = _totals(partials, 2, chunks)
        if thread_number() == 0:
            put_row(dots, 3 * k, rr)
            put_row(dots, 3 * k + 1, last_rz)
            put_row(dots, 3 * k + 2, pq)


@compiled
def scale(slices: int, x: Block, factors: Block, graphs: Pointer, out: Block) -> None:
    """``factors`` has a row for each graph."""
    first, last = share(slices)
    for s in range(first, last):
        out[s] = x[s] * gather(factors, graphs, s)


@compiled
def norms(
    slices: int, chunks: int, x: Block, is_weighted: bool, weights: Pointer, is_max: bool,
    partials: Block, out: Block,
) -> None:  # fmt: skip
    """Write each column's weighted maximum or sum of squares, then its plain sum of squares."""
    first, last = share(chunks)
    for chunk in range(first, last):
        size = squares = filled(x, 0.0)
        for s in range(chunk * slices // chunks, (chunk + 1) * slices // chunks):
            weighted = x[s] * by_row(x, weights, s) if is_weighted else x[s]
            size = larger(size, weighted) if is_max else size + weighted * weighted
            squares += x[s] * x[s]
        partials[chunk], partials[chunks + chunk] = size, squares
    barrier()
    if thread_number() == 0:
        size = filled(x, 0.0)
        for row in range(HEIGHT * chunks):
            size = larger(size, by_column(partials, row))
        put_row(out, 0, size if is_max else _totals(partials, 0, chunks))
        put_row(out, 1, _totals(partials, 1, chunks))


@compiled
def add_entry_products(matrix: Matrix, like: Block, count: int, u: Pointer, v: Pointer) -> None:
    """Add to the matrix's entries. ``u`` and ``v`` hold the addresses of ``count`` blocks each."""
    first, last = share(matrix.num_chunks)
    for s in range(matrix.chunks[first], matrix.chunks[last]):
        for group in range(matrix.pointers[s], matrix.pointers[s + 1]):
            total = filled(like, 0.0)
            for k in range(count):
                neighbours = gather(block_at(like, v[k]), matrix.columns, group)
                prefetch(block_at(like, v[k]), matrix.columns, group)
                total += block_at(like, u[k])[s] * neighbours
            add_row_sums(total, matrix.entries, group)
        total = filled(like, 0.0)
        for k in range(count):
            total += block_at(like, u[k])[s] * block_at(like, v[k])[s]
        add_row_sums(total, matrix.entries, matrix.pointers[matrix.slices] + s)


class Signal(NamedTuple):
    """Some of the ``(N, C, depth)`` values, and the node in each of a block's first N rows."""

    values: Pointer
    num_nodes: int
    num_columns: int
    depth: int
    start: int
    used: int
    order: Pointer


@compiled
def load(signal: Signal, blocks: Pointer, rows: int, width: int) -> None:
    """Fill ``(depth, rows, width)``."""
    first, last = share(rows)
    for row in range(first, last):
        count = signal.used if row < signal.num_nodes else 0
        start = signal.order[row] * signal.num_columns + signal.start if count else 0
        for j in range(signal.depth):
            at = (j * rows + row) * width
            for c in range(count):
                blocks[at + c] = signal.values[(start + c) * signal.depth + j]
            for c in range(count, width):
                blocks[at + c] = 0


@compiled
def unload(signal: Signal, blocks: Pointer, rows: int, width: int) -> None:
    """The reverse of :func:`load`."""
    first, last = share(signal.num_nodes)
    for row in range(first, last):
        start = signal.order[row] * signal.num_columns + signal.start
        for j in range(signal.depth):
            at = (j * rows + row) * width
            for c in range(signal.used):
                signal.values[(start + c) * signal.depth + j] = blocks[at + c]
