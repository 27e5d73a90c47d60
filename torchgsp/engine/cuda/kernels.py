"""Triton kernels on ``(rows, WIDTH)`` blocks. ``engine.base`` defines what they compute.

Offsets into blocks are 64-bit. Sums over rows are written for each program, and added up by the
next kernel, since atomic additions would round differently on each run. Sizes are not specialised
on, so a new graph compiles nothing. Numbers travel in tensors, because Triton rounds a Python
float to float32.
"""

import triton
import triton.language as tl


@triton.jit
def _rows(tile: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    return tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)


@triton.jit
def _offsets(
    row: tl.tensor, is_row: tl.tensor, WIDTH: tl.constexpr, LANES: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    lane = tl.arange(0, LANES)[None, :]
    return row.to(tl.int64)[:, None] * WIDTH + lane, is_row[:, None] & (lane < WIDTH)


@triton.jit
def _load_row(source: tl.tensor, WIDTH: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    lane = tl.arange(0, LANES)[None, :]
    return tl.load(source + lane, mask=lane < WIDTH, other=0.0)


@triton.jit
def _store_row(target: tl.tensor, row: tl.tensor, WIDTH: tl.constexpr, LANES: tl.constexpr) -> None:
    lane = tl.arange(0, LANES)[None, :]
    tl.store(target + lane, row, mask=lane < WIDTH)


@triton.jit
def _column_sums(
    x: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    total = tl.zeros((ROWS, LANES), x.dtype.element_ty)
    done = 0
    while done < count:
        row = done + tl.arange(0, ROWS)
        offset, mask = _offsets(row, row < count, WIDTH, LANES)
        total += tl.load(x + offset, mask=mask, other=0.0)
        done += ROWS
    return tl.sum(total, 0)[None, :]


@triton.jit
def _sum_entries(
    start: tl.tensor, length: tl.tensor, columns: tl.tensor, entries: tl.tensor, x: tl.tensor,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Multiply runs of entries with ``x``; without ``columns``, add up runs of rows of ``x``."""
    lane = tl.arange(0, LANES)[None, None, :]
    # Reducing over the edge axis only after the loop keeps shuffles out of it.
    total = tl.zeros((ROWS, EDGES, LANES), entries.dtype.element_ty)
    longest = tl.max(length)
    done = 0
    while done < longest:
        within = done + tl.arange(0, EDGES)[None, :]
        is_entry = within < length[:, None]
        entry = start[:, None] + within
        row = entry if columns is None else tl.load(columns + entry, mask=is_entry, other=0)
        mask = is_entry[:, :, None] & (lane < WIDTH)
        term = tl.load(x + row.to(tl.int64)[:, :, None] * WIDTH + lane, mask=mask, other=0.0)
        if columns is not None:
            term *= tl.load(entries + entry, mask=is_entry, other=0.0)[:, :, None]
        total += term
        done += EDGES
    return tl.sum(total, 1)


@triton.jit(do_not_specialize=["count"])
def sum_segments(
    starts: tl.tensor, lengths: tl.tensor, columns: tl.tensor, entries: tl.tensor, x: tl.tensor,
    out: tl.tensor, count: int,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """Multiply the segments of the long rows with ``x``, each into its own row of ``out``."""
    segment = _rows(tl.program_id(0), ROWS)
    is_segment = segment < count
    start = tl.load(starts + segment, mask=is_segment, other=0)
    length = tl.load(lengths + segment, mask=is_segment, other=0)
    total = _sum_entries(start, length, columns, entries, x, WIDTH, LANES, ROWS, EDGES)
    offset, mask = _offsets(segment, is_segment, WIDTH, LANES)
    tl.store(out + offset, total, mask=mask)


@triton.jit
def _span(pointers: tl.tensor, row: tl.tensor, is_row: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    start = tl.load(pointers + row, mask=is_row, other=0)
    return start, (tl.load(pointers + row + 1, mask=is_row, other=0) - start).to(tl.int32)


@triton.jit
def _product(
    row: tl.tensor, is_row: tl.tensor, x: tl.tensor, own: tl.tensor,
    pointers: tl.tensor, columns: tl.tensor, entries: tl.tensor, diagonal: tl.tensor,
    damping: tl.tensor, segments: tl.tensor, segment_sums: tl.tensor,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return those rows of ``(A @ x) * damping``, given those of ``x``."""
    total = tl.load(entries + diagonal + row, mask=is_row, other=0.0)[:, None] * own
    start, length = _span(pointers, row, is_row)
    if segments is not None:
        first, count = _span(segments, row, is_row)
        total += _sum_entries(first, count, None, entries, segment_sums, WIDTH, LANES, ROWS, EDGES)
        length = tl.where(count > 0, 0, length)
    total += _sum_entries(start, length, columns, entries, x, WIDTH, LANES, ROWS, EDGES)
    return total * _load_row(damping, WIDTH, LANES)


@triton.jit(do_not_specialize=["diagonal", "scalars", "gains", "k", "depth", "num_graphs", "count"])
def step(
    pointers: tl.tensor, columns: tl.tensor, entries: tl.tensor, diagonal: tl.tensor,
    damping: tl.tensor, segments: tl.tensor, segment_sums: tl.tensor, free: tl.tensor,
    z: tl.tensor, x: tl.tensor, out: tl.tensor, scalars: tl.tensor, k: tl.tensor,
    gains: tl.tensor, depth: tl.tensor, num_graphs: tl.tensor, graphs: tl.tensor,
    inputs: tl.tensor, outputs: tl.tensor, count: tl.tensor,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """Take step ``k`` of a recurrence. ``depth`` outputs get up to three terms at once."""
    row = _rows(tl.program_id(0), ROWS)
    is_row = row < count
    offset, mask = _offsets(row, is_row, WIDTH, LANES)
    a = tl.load(scalars + 3 * k).to(entries.dtype.element_ty)
    b = tl.load(scalars + 3 * k + 1).to(a.dtype)
    c = tl.load(scalars + 3 * k + 2).to(a.dtype)
    z_rows = tl.where(c != 0, count, 0)
    if outputs is not None:
        z_rows = tl.where((depth > 0) & (k > 1), count, z_rows)
    own = tl.load(x + offset, mask=mask, other=0.0).to(a.dtype)
    older = tl.load(z + offset, mask=mask & (row < z_rows)[:, None], other=0.0).to(a.dtype)
    new = b * own + c * older + a * _product(
        row, row < tl.where(a != 0, count, 0), x, own, pointers, columns, entries, diagonal,
        damping, segments, segment_sums, WIDTH, LANES, ROWS, EDGES,
    )  # fmt: skip

    graph = tl.load(graphs + row, mask=row < tl.where(num_graphs > 1, count, 0), other=0)[:, None]
    per_step = depth.to(tl.int64) * num_graphs
    gain, layer, j = per_step * k + graph, row, 0
    if inputs is not None:
        while j < depth:
            added = tl.load(inputs + _offsets(layer, is_row, WIDTH, LANES)[0], mask=mask, other=0.0)
            new += tl.load(gains + gain) * added
            gain, layer, j = gain + num_graphs, layer + count, j + 1
    if free is not None:
        new *= tl.load(free + offset, mask=mask, other=0).to(a.dtype)
    tl.store(out + offset, new, mask=mask)
    if outputs is not None:
        while j < depth:
            place = outputs + _offsets(layer, is_row, WIDTH, LANES)[0]
            total = tl.load(place, mask=mask, other=0.0) + tl.load(gains + gain) * new
            if k > 0:
                total += tl.load(gains + gain - per_step) * own
            if k > 1:
                total += tl.load(gains + gain - 2 * per_step) * older
            tl.store(place, total, mask=mask)
            gain, layer, j = gain + num_graphs, layer + count, j + 1


@triton.jit
def _ratio(numerator: tl.tensor, denominator: tl.tensor) -> tl.tensor:
    return tl.where(denominator > 0, numerator / tl.where(denominator > 0, denominator, 1.0), 0.0)


@triton.jit
def _moving(
    rr: tl.tensor, targets: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr, LANES: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return which columns move, and the rows to work on: none once all stand still."""
    moves = rr > _load_row(targets, WIDTH, LANES)
    return moves, count * tl.max(moves.to(tl.int32))


@triton.jit(do_not_specialize=["rr_parts", "num_parts", "k", "count"])
def update_direction(
    r: tl.tensor, p: tl.tensor, rr_parts: tl.tensor, num_parts: tl.tensor,
    dots: tl.tensor, k: tl.tensor, targets: tl.tensor, count: tl.tensor,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Record ``r . r`` before iteration ``k`` of conjugate gradient, and renew ``p``."""
    before, tile = dots + 3 * WIDTH * k, tl.program_id(0)
    rr = _column_sums(rr_parts, num_parts, WIDTH, LANES, ROWS)
    kept = _ratio(rr, _load_row(before + WIDTH, WIDTH, LANES))
    moves, count = _moving(rr, targets, count, WIDTH, LANES)
    if (tile == 0) & (k > 0):
        _store_row(before, rr, WIDTH, LANES)
    while tile < tl.cdiv(count, ROWS):
        row = _rows(tile, ROWS)
        offset, mask = _offsets(row, row < count, WIDTH, LANES)
        direction = tl.load(p + offset, mask=mask, other=0.0)
        renewed = tl.load(r + offset, mask=mask, other=0.0) + kept * direction
        tl.store(p + offset, tl.where(moves, renewed, direction), mask=mask)
        tile += tl.num_programs(0)


@triton.jit(do_not_specialize=["diagonal", "k", "count"])
def multiply_direction(
    pointers: tl.tensor, columns: tl.tensor, entries: tl.tensor, diagonal: tl.tensor,
    damping: tl.tensor, segments: tl.tensor, segment_sums: tl.tensor, free: tl.tensor,
    p: tl.tensor, q: tl.tensor, pq_parts: tl.tensor,
    dots: tl.tensor, k: tl.tensor, targets: tl.tensor, count: tl.tensor,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """Set ``q = p - operator(p)``, and store this program's part of ``p . q``."""
    rr = _load_row(dots + 3 * WIDTH * k, WIDTH, LANES)
    _, count = _moving(rr, targets, count, WIDTH, LANES)
    tile, pq = tl.program_id(0), tl.zeros((ROWS, LANES), rr.dtype)
    while tile < tl.cdiv(count, ROWS):
        row = _rows(tile, ROWS)
        offset, mask = _offsets(row, row < count, WIDTH, LANES)
        own = tl.load(p + offset, mask=mask, other=0.0)
        image = own - _product(
            row, row < count, p, own, pointers, columns, entries, diagonal, damping,
            segments, segment_sums, WIDTH, LANES, ROWS, EDGES,
        )  # fmt: skip
        if free is not None:
            image *= tl.load(free + offset, mask=mask, other=0).to(rr.dtype)
        tl.store(q + offset, image, mask=mask)
        pq += own * image
        tile += tl.num_programs(0)
    _store_row(pq_parts + tl.program_id(0) * WIDTH, tl.sum(pq, 0)[None, :], WIDTH, LANES)


@triton.jit(do_not_specialize=["num_parts", "k", "count"])
def update_solution(
    x: tl.tensor, r: tl.tensor, p: tl.tensor, q: tl.tensor,
    pq_parts: tl.tensor, num_parts: tl.tensor, rr_parts: tl.tensor,
    dots: tl.tensor, k: tl.tensor, targets: tl.tensor, count: tl.tensor,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Move ``x`` and ``r`` along ``p`` and ``q``, and store this program's part of ``r . r``."""
    before, tile = dots + 3 * WIDTH * k, tl.program_id(0)
    rr, pq = _load_row(before, WIDTH, LANES), _column_sums(pq_parts, num_parts, WIDTH, LANES, ROWS)
    moves, count = _moving(rr, targets, count, WIDTH, LANES)
    length = tl.where(moves, _ratio(rr, pq), 0.0)
    if tile == 0:
        used = tl.where(moves, rr, _load_row(before + WIDTH, WIDTH, LANES))
        _store_row(before + 4 * WIDTH, used, WIDTH, LANES)
        _store_row(before + 5 * WIDTH, pq, WIDTH, LANES)
    squares = tl.zeros((ROWS, LANES), rr.dtype)
    while tile < tl.cdiv(count, ROWS):
        row = _rows(tile, ROWS)
        offset, mask = _offsets(row, row < count, WIDTH, LANES)
        solution = tl.load(x + offset, mask=mask, other=0.0)
        solution += length * tl.load(p + offset, mask=mask, other=0.0)
        residual = tl.load(r + offset, mask=mask, other=0.0)
        residual -= length * tl.load(q + offset, mask=mask, other=0.0)
        tl.store(x + offset, solution, mask=mask)
        tl.store(r + offset, residual, mask=mask)
        squares += residual * residual
        tile += tl.num_programs(0)
    # The first program alone carries the sum of a column that stands still.
    part = tl.where(moves, tl.sum(squares, 0)[None, :], tl.where(tl.program_id(0) == 0, rr, 0.0))
    _store_row(rr_parts + tl.program_id(0) * WIDTH, part, WIDTH, LANES)


@triton.jit(do_not_specialize=["diagonal", "count"])
def add_entry_products(
    rows: tl.tensor, columns: tl.tensor, diagonal: tl.tensor, u: tl.tensor, v: tl.tensor,
    total: tl.tensor, count: int, WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Programs split the entries, not the rows, so hubs need no special care."""
    entry = _rows(tl.program_id(0), ROWS)
    is_entry, is_edge = entry < count, entry < diagonal
    row = tl.where(is_edge, tl.load(rows + entry, mask=is_edge, other=0), entry - diagonal)
    column = tl.where(is_edge, tl.load(columns + entry, mask=is_edge, other=0), row)
    left, mask = _offsets(row, is_entry, WIDTH, LANES)
    right, mask = _offsets(column, is_entry, WIDTH, LANES)
    products = tl.load(u + left, mask=mask, other=0.0) * tl.load(v + right, mask=mask, other=0.0)
    before = tl.load(total + entry, mask=is_entry, other=0.0)
    tl.store(total + entry, before + tl.sum(products, 1), mask=is_entry)


@triton.jit(do_not_specialize=["signal", "stride", "start", "used", "depth", "num_nodes", "count"])
def permute(
    signal: tl.tensor, stride: tl.tensor, start: tl.tensor, used: tl.tensor, depth: tl.tensor,
    order: tl.tensor, num_nodes: tl.tensor, blocks: tl.tensor, count: tl.tensor,
    LOADS: tl.constexpr, WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Copy ``used`` columns of ``(num_nodes, stride, depth)`` into a stack of blocks, or back."""
    row, lane = _rows(tl.program_id(0), ROWS), tl.arange(0, LANES)[None, :]
    is_row, is_value = row < count, (row < num_nodes)[:, None] & (lane < used)
    node = tl.load(order + row, mask=row < num_nodes, other=0).to(tl.int64)
    values, j = signal + (node[:, None] * stride + start + lane) * depth, 0
    while j < depth:
        offset, mask = _offsets(row, is_row, WIDTH, LANES)
        if LOADS:
            tl.store(blocks + offset, tl.load(values + j, mask=is_value, other=0), mask=mask)
        else:
            tl.store(values + j, tl.load(blocks + offset, mask=mask, other=0), mask=is_value)
        row, j = row + count, j + 1


@triton.jit(do_not_specialize=["count", "steps"])
def walk(
    starts: tl.tensor, counts: tl.tensor, thresholds: tl.tensor, targets: tl.tensor,
    nodes: tl.tensor, bits: tl.tensor, visited: tl.tensor, count: int, steps: int,
    COIN_BITS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Take ``steps`` steps of ``count`` walks, as ``walks`` describes them."""
    position = _rows(tl.program_id(0), ROWS)
    is_walk = position < count
    node = tl.load(nodes + position, mask=is_walk, other=0)
    done = 0
    while done < steps:
        drawn = tl.load(bits + position, mask=is_walk, other=0)
        slot = tl.load(starts + node) + ((drawn >> COIN_BITS) * tl.load(counts + node) >> 32)
        is_alias = (drawn & ((1 << COIN_BITS) - 1)) >= tl.load(thresholds + slot)
        node = tl.load(targets + 2 * slot + is_alias.to(tl.int64))
        tl.store(visited + position, node, mask=is_walk)
        position += count
        done += 1
