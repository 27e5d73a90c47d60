"""Triton kernels on ``(rows, WIDTH)`` blocks; ``triton_engine`` launches them.

Offsets into blocks are 64-bit. Sums over rows are written per program and added up afterwards,
since atomic additions would round differently on each run. Sizes are not specialised on, so a new
graph compiles nothing.
"""

import triton
import triton.language as tl


@triton.jit
def _program_rows(ROWS: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)


@triton.jit
def _tile(
    row: tl.tensor, is_row: tl.tensor, WIDTH: tl.constexpr, LANES: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    lane = tl.arange(0, LANES)[None, :]
    return row.to(tl.int64)[:, None] * WIDTH + lane, is_row[:, None] & (lane < WIDTH)


@triton.jit
def _per_column(source: tl.tensor, WIDTH: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    lane = tl.arange(0, LANES)[None, :]
    return tl.load(source + lane, mask=lane < WIDTH, other=0.0)


@triton.jit
def _store_column_sums(
    sums: tl.tensor, first: tl.tensor, tile: tl.tensor, WIDTH: tl.constexpr, LANES: tl.constexpr
) -> None:
    lane = tl.arange(0, LANES)
    program = tl.program_id(0).to(tl.int64) + first
    tl.store(sums + program * WIDTH + lane, tl.sum(tile, 0), mask=lane < WIDTH)


@triton.jit
def _sum_entries(
    start: tl.tensor, length: tl.tensor, columns: tl.tensor, values: tl.tensor, x: tl.tensor,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Multiply runs of entries with ``x``; without ``columns``, add up runs of rows of ``x``."""
    lane = tl.arange(0, LANES)[None, None, :]
    # Reducing over the edge axis only after the loop keeps shuffles out of it.
    total = tl.zeros((ROWS, EDGES, LANES), x.dtype.element_ty)
    longest = tl.max(length)
    done = 0
    while done < longest:
        within = done + tl.arange(0, EDGES)[None, :]
        is_entry = within < length[:, None]
        entry = start[:, None] + within
        row = entry if columns is None else tl.load(columns + entry, mask=is_entry, other=0)
        mask = is_entry[:, :, None] & (lane < WIDTH)
        term = tl.load(x + row.to(tl.int64)[:, :, None] * WIDTH + lane, mask=mask, other=0.0)
        if values is not None:
            term *= tl.load(values + entry, mask=is_entry, other=0.0)[:, :, None]
        total += term
        done += EDGES
    return tl.sum(total, 1)


@triton.jit(do_not_specialize=["count"])
def sum_segments(
    starts: tl.tensor, lengths: tl.tensor, columns: tl.tensor, values: tl.tensor, x: tl.tensor,
    out: tl.tensor, count: int,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """Multiply the segments of the long rows with ``x``, each into its own row of ``out``."""
    segment = _program_rows(ROWS)
    is_segment = segment < count
    start = tl.load(starts + segment, mask=is_segment, other=0)
    length = tl.load(lengths + segment, mask=is_segment, other=0)
    total = _sum_entries(start, length, columns, values, x, WIDTH, LANES, ROWS, EDGES)
    offset, mask = _tile(segment, is_segment, WIDTH, LANES)
    tl.store(out + offset, total, mask=mask)


@triton.jit(do_not_specialize=["count", "first_dot", "gain_bits"])
def step(
    rows: tl.tensor, row_ptr: tl.tensor, columns: tl.tensor, values: tl.tensor, source: tl.tensor,
    x: tl.tensor, z: tl.tensor, w: tl.tensor, free: tl.tensor, coefficients: tl.tensor,
    out: tl.tensor, dots: tl.tensor, count: int, first_dot: int, gain_bits: tl.tensor,
    SHORT: tl.constexpr,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """Finish the step on the rows of up to ``SHORT`` entries or, from segment sums, on ``rows``."""
    position = _program_rows(ROWS)
    is_row = position < count
    start = tl.load(row_ptr + position, mask=is_row, other=0)
    length = (tl.load(row_ptr + position + 1, mask=is_row, other=0) - start).to(tl.int32)
    if rows is None:
        row = position
        is_row = is_row & (length <= SHORT)
        length = tl.where(is_row, length, 0)
    else:
        row = tl.load(rows + position, mask=is_row, other=0)
    product = _sum_entries(start, length, columns, values, source, WIDTH, LANES, ROWS, EDGES)

    offset, mask = _tile(row, is_row, WIDTH, LANES)
    own = tl.load(x + offset, mask=mask, other=0.0)
    result = _per_column(coefficients, WIDTH, LANES) * product
    result += _per_column(coefficients + WIDTH, WIDTH, LANES) * own
    if z is not None:
        extra = tl.load(z + offset, mask=mask, other=0.0)
        result += _per_column(coefficients + 2 * WIDTH, WIDTH, LANES) * extra
    if w is not None:
        gain = gain_bits.to(tl.int64).to(tl.float64, bitcast=True).to(x.dtype.element_ty)
        result += gain * tl.load(w + offset, mask=mask, other=0.0)
    if free is not None:
        result *= tl.load(free + offset, mask=mask, other=0.0)
    tl.store(out + offset, result, mask=mask)
    if dots is not None:
        _store_column_sums(dots, first_dot, own * result, WIDTH, LANES)


@triton.jit
def _ratio(
    numerator: tl.tensor, denominator: tl.tensor, rr: tl.tensor, frozen_below: tl.tensor,
    WIDTH: tl.constexpr, LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Divide per column, giving zero in the frozen ones."""
    divisor = _per_column(denominator, WIDTH, LANES)
    moves = (_per_column(rr, WIDTH, LANES) > tl.load(frozen_below)) & (divisor != 0)
    quotient = _per_column(numerator, WIDTH, LANES) / tl.where(moves, divisor, 1.0)
    return tl.where(moves, quotient, 0.0)


@triton.jit(do_not_specialize=["count"])
def update_residual(
    r: tl.tensor, q: tl.tensor, rr: tl.tensor, pq: tl.tensor, frozen_below: tl.tensor,
    dots: tl.tensor, count: int, WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Do ``r -= (rr / pq) * q``, and store each program's share of ``r . r``."""
    row = _program_rows(ROWS)
    offset, mask = _tile(row, row < count, WIDTH, LANES)
    length = _ratio(rr, pq, rr, frozen_below, WIDTH, LANES)
    residual = tl.load(r + offset, mask=mask, other=0.0)
    residual -= length * tl.load(q + offset, mask=mask, other=0.0)
    tl.store(r + offset, residual, mask=mask)
    _store_column_sums(dots, 0, residual * residual, WIDTH, LANES)


@triton.jit(do_not_specialize=["count"])
def update_direction(
    x: tl.tensor, p: tl.tensor, r: tl.tensor, rr: tl.tensor, pq: tl.tensor, new_rr: tl.tensor,
    frozen_below: tl.tensor, count: int,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Do ``x += (rr / pq) * p`` and ``p = r + (new_rr / rr) * p``."""
    row = _program_rows(ROWS)
    offset, mask = _tile(row, row < count, WIDTH, LANES)
    length = _ratio(rr, pq, rr, frozen_below, WIDTH, LANES)
    kept = _ratio(new_rr, rr, rr, frozen_below, WIDTH, LANES)
    direction = tl.load(p + offset, mask=mask, other=0.0)
    solution = tl.load(x + offset, mask=mask, other=0.0) + length * direction
    renewed = tl.load(r + offset, mask=mask, other=0.0) + kept * direction
    tl.store(x + offset, solution, mask=mask)
    tl.store(p + offset, renewed, mask=mask)


@triton.jit(do_not_specialize=["count", "depth", "num_rows"])
def add_entry_products(
    rows: tl.tensor, columns: tl.tensor, u: tl.tensor, v: tl.tensor, total: tl.tensor,
    count: int, depth: int, num_rows: int,
    WIDTH: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Add the dot product of ``u[:, row]`` and ``v[:, column]`` to each entry's total.

    Programs split the entries, not the rows, so hubs need no special care.
    """
    entry = _program_rows(ROWS)
    is_entry = entry < count
    row = tl.load(rows + entry, mask=is_entry, other=0).to(tl.int64)
    column = tl.load(columns + entry, mask=is_entry, other=0).to(tl.int64)
    products = tl.zeros((ROWS, LANES), u.dtype.element_ty)
    level = 0
    while level < depth:
        left, mask = _tile(row, is_entry, WIDTH, LANES)
        right, mask = _tile(column, is_entry, WIDTH, LANES)
        factor = tl.load(u + left, mask=mask, other=0.0)
        products += factor * tl.load(v + right, mask=mask, other=0.0)
        row += num_rows
        column += num_rows
        level += 1
    before = tl.load(total + entry, mask=is_entry, other=0.0)
    tl.store(total + entry, before + tl.sum(products, 1), mask=is_entry)


@triton.jit(do_not_specialize=["count", "steps"])
def walk(
    starts: tl.tensor, counts: tl.tensor, thresholds: tl.tensor, targets: tl.tensor,
    nodes: tl.tensor, bits: tl.tensor, visited: tl.tensor, count: int, steps: int,
    COIN_BITS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Take ``steps`` steps of ``count`` walks, as ``walks`` describes them."""
    position = _program_rows(ROWS)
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
