"""Tables of edges."""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from torchgsp.files.outline import Outline, is_number, key, outline
from torchgsp.files.source import listing
from torchgsp.files.table import Table
from torchgsp.graph.convert import Edges

Columns = Sequence[int | str]

_NOUN = "(?:node|vertex|id|name|user)*"
_is_source = re.compile(f"{_NOUN}(source|src|from|start|origin){_NOUN}|u").fullmatch
_is_target = re.compile(f"{_NOUN}(target|dst|dest|destination|to|end){_NOUN}|v").fullmatch
_is_weight = re.compile(
    "(edge)?(weights?|w|value|strength|similarity|affinity|count|score|data)"
).fullmatch
_is_whole = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII).fullmatch


def _role(name: str) -> int | None:
    """Return 0 for a source's column, 1 for a target's, and 2 for a weight's."""
    if numbered := re.fullmatch("(?:node|vertex|id|name|user)+([12ab])", name):
        return "12ab".index(numbered[1]) % 2
    return 0 if _is_source(name) else 1 if _is_target(name) else 2 if _is_weight(name) else None


def read_edge_list(
    data: bytes, header: bool | None, columns: Columns | None, decimal: str | None
) -> Edges:
    """Return the edges, with the nodes numbered in the rising order of their ids."""
    given = {key(name) for name in columns or () if isinstance(name, str)}

    def is_header(names: list[str]) -> bool:
        return given <= set(names) if given else {0, 1} <= set(map(_role, names))

    shape = outline(data, is_header, header)
    source, target, *weighted = _guess(shape) if columns is None else shape.locate(columns)
    table = Table(data, shape, weighted, decimal)
    if columns is None and shape.header is None:
        unused = set(range(shape.width)) - {source, target, *weighted}
        table.require_empty(sorted(unused), "the first rows")
    names, pairs = table.texts([source, target])
    if "" in names:
        table.fail((pairs == names.index("")).any(0).argmax(), "lacks one of its two nodes")
    _require_plain_ends(table, names, pairs)

    weights = table.numbers(weighted[0], "weight") if weighted else None
    if weights is not None and not (is_good := (weights >= 0) & (weights < np.inf)).all():
        found = weights[row := is_good.argmin()]
        cause = f"has the weight {found:g}, but weights must be finite and not negative"
        table.fail(row, "has no weight" if np.isnan(found) else cause)

    ids, rank = as_ids(names)
    return Edges(rank[pairs], weights, len(ids), node_ids=tuple(ids))


def as_ids(names: list[str]) -> tuple[list[Hashable], np.ndarray]:
    """Sort names, as integers if all are written as such; return the position of each too."""
    are_whole = all(map(_is_whole, names))
    if not are_whole:
        floats = {name[:-2] for name in names if name.endswith(".0") and _is_whole(name[:-2])}
        if floats and (twice := sorted(floats.intersection(names))):
            raise ValueError(f"it has both {twice[0]} and {twice[0]}.0; write them the same way")
    ids = np.array(names, np.int64 if are_whole else object)
    order = ids.argsort()
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return ids[order].tolist(), rank


def _guess(shape: Outline) -> list[int]:
    """Return the columns of the sources, the targets and, if there are any, the weights."""
    used = shape.used_columns()
    if shape.header is not None and not shape.name(used[0]) and len(used) > 2:
        del used[0]  # The row numbers that pandas writes.
    if len(used) < 2:
        row = shape.rows[0]
        raise ValueError(f"line {row.line} is {listing(row.filled)}, but an edge needs two nodes")
    roles = {k: None if shape.header is None else _role(key(shape.name(k))) for k in used}
    sources, targets, weights = ([k for k in used if roles[k] == role] for role in range(3))
    ends = sources + targets
    if len(sources) != 1 or len(targets) != 1:
        ends = [k for k in used if k not in weights][:2]
    others = [k for k in used if k not in ends]
    if shape.header is not None:
        # Other columns are ignored if they hold text, and a choice is needed if they hold numbers.
        others = weights or [k for k in others if shape.holds_numbers(k)]
    is_clear = len(others) <= (1 if weights or shape.header is None else 0)
    if len(ends) < 2 or not is_clear:
        names = [shape.name(k) if shape.header else k for k in used]
        raise ValueError(
            f"it is unclear which of the columns {listing(names, 10)} to use; give those of the "
            "source, the target and, if there is one, the weight, as columns"
        )
    return ends + others


def _require_plain_ends(table: Table, names: list[str], pairs: np.ndarray) -> None:
    """Refuse a first or last row that may be no edge at all."""

    def is_alone(row: int) -> bool:
        return bool(np.isin(pairs, pairs[:, row]).any(0).sum() == 1)

    first, last = ([names[k] for k in pairs[:, row]] for row in (0, -1))
    if table.outline.is_unsure and len(table.lines) > 1 and is_alone(0):
        table.fail(0, f"is {listing(first)}, which may be a header or an edge; give header")
    is_total = re.fullmatch("(grand)?total|sum", key(last[0])) and is_number(last[1])
    if is_total and (pairs == pairs[0, -1]).sum() == 1:
        table.fail(-1, "looks like a row of totals; remove it")
