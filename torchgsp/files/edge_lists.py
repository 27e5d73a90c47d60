"""Tables of edges."""

import re
from collections.abc import Hashable

import numpy as np
import pyarrow.compute as pc

from torchgsp.files import names
from torchgsp.files.adjacency import as_adjacency, is_square, names_rows
from torchgsp.files.header import Top
from torchgsp.files.names import find_ends, find_weights, is_number, key
from torchgsp.files.numerals import as_ids
from torchgsp.files.source import Reading, listing
from torchgsp.files.table import Table
from torchgsp.graph.convert import Edges

_konect = re.compile(r"%\s*(sym|asym|bip)\b").match
# From a date written as 19700101 to Unix time in nanoseconds.
_TIMES = 1e7, 5e18
_YEARS = 1800, 2100


class EdgeTop(Top):
    """The first rows of a table of edges."""

    def has_usual_names(self, row: int) -> bool:
        cells = self.rows[row]
        if row == 0 and names_rows(self.table.without(1, "header"), self.filled(0)):
            return not is_number(cells[0]) or self.table.quotes_text
        if (ends := find_ends(cells)) is None:
            weights = [k for k in find_weights(cells) if k > 1 and not is_number(cells[k])]
            return bool(weights) and not self._follows_data(row) and self.tops_numbers(row)
        columns = [ends.source, ends.target]
        below = self.table.without(row + 1, "title")
        if len(below) and not all(map(below.has_cells, columns)):
            return False  # A sentence with "from" and "to".
        follows_data = self._follows_data(row)
        if follows_data and not ends.are_plain:
            return False
        if self.table.source.header or (self.tops_numbers(row) and len(self.filled(row)) > 2):
            return True
        if self.recurs(row, columns):
            if ends.are_plain and not follows_data:
                raise self.ambiguity(row)
            return False
        # The nodes may be user1, user2 and user3, or u, v and w.
        return ends.are_plain or not self.resembles(row, ends.source) or self.is_header(row)

    def _follows_data(self, row: int) -> bool:
        return any(map(self.is_data, range(row)))

    def is_usual_name(self, name: str) -> bool:
        name = key(name)
        is_end = any(find_ends([name, other]) for other in ("source", "target"))
        is_other = names.is_time(name) or names.is_bookkeeping(name) or find_weights([name])
        return not name or is_end or bool(is_other)

    def is_data(self, row: int) -> bool:
        cells = self.rows[row][self.first :]
        if is_number(cells[0]):
            return not self.is_made_up(row, 2)
        return self.recurs(row, list(range(self.first, self.first + len(cells[:2]))))

    def is_header(self, row: int) -> bool:
        first, *others = cells = self.rows[row][self.first :]
        has_numbers = any(map(is_number, cells))
        if not first:  # pandas leaves its index without a name.
            return len(self.filled(row)) > 1 and (not has_numbers or names.are_numbered(others))
        if self.tops_numbers(row) and not has_numbers:
            return True
        if len(self.table) == row + 1 or (not is_number(first) and any(map(is_number, cells[2:]))):
            return False
        if has_numbers and not is_number(first) and not self.tops_numbers(row):
            return False
        raise self.ambiguity(row)


def read_edge_list(table: Table, directed: bool) -> tuple[Edges, str]:
    """Return the edges, with the nodes in the rising order of their ids, and how they were read."""
    table, source = EdgeTop(table).data(), table.source
    konect = _konect(table.comments.get(1, ""))
    may_be_matrix = source.columns is None and source.format != "edgelist" and not konect
    if (may_be_matrix or source.format == "adjacency") and (edges := as_adjacency(table)):
        return edges, "an adjacency matrix"

    if source.columns is not None:
        columns = table.locate(source.columns)
    elif konect and len(table.used()) > 1:
        columns = table.used()[:3]  # The fourth is a time.
    else:
        columns = _columns(table)
    texts, pairs = table.texts(columns[:2])
    if (empty := pc.index(texts, "").as_py()) >= 0:
        table.fail((pairs == empty).any(0).argmax(), "lacks one of its two nodes")
    _refuse_totals(table, columns, pairs)
    weights = read_weights(table, columns)
    ids, positions = as_ids(texts, floats=True)
    if source.columns is None and not konect:
        if isinstance(ids[0], str):
            _refuse_fractions(table, columns)
        if weights is not None:
            _refuse_times(table, columns, weights)

    pairs = positions[pairs]
    if konect and konect[1] == "bip":
        ids, pairs = _two_sides(ids, pairs)
    return Edges(pairs, weights, len(ids), None, directed, tuple(ids)), table.describe(columns)


def read_weights(table: Table, columns: list[int], default: float = np.nan) -> np.ndarray | None:
    """Return the numbers in the third of the columns, if there is one."""
    if len(columns) < 3:
        return None
    weights = table.numbers(columns[2:], "weight")[:, 0]
    weights[~table.is_filled(columns[2])] = default
    if not (is_good := (weights >= 0) & (weights < np.inf)).all():
        found = weights[row := is_good.argmin()]
        cause = f"has the weight {found:g}, but weights must be finite and not negative"
        unweighted = table.source.spell("columns", list(map(table.reference, columns[:2])))
        cause = "has no weight" if np.isnan(found) else cause
        table.fail(row, f"{cause}; correct it, or give {unweighted} to leave the weights out")
    return weights


def _columns(table: Table) -> list[int]:
    """Return the columns of the sources, the targets and, if there are any, the weights."""
    used = table.used()
    if len(used) < 2:
        table.fail(
            0, f"is {listing(list(filter(None, table.row(0))))}, but an edge needs two nodes"
        )
    header = list(map(table.name, range(len(table.columns))))
    weights = find_weights(header)
    candidates = [k for k in used if k not in weights]
    while table.names and len(candidates) > 2 and not key(header[candidates[0]]):
        used.remove(candidates.pop(0))  # Row numbers.
    if table.names is None or names.are_numbered([header[k] for k in used]):
        if len(used) > 3 or (len(used) == 3 and not table.has_numbers(used[2])):
            raise _unclear(table, used[:2], used[2:])
        return used

    found = find_ends(header)
    ends = _ends(table, found, candidates if len(candidates) > 1 else used)
    weights = [k for k in weights if k not in ends]
    if len(weights) == 1 and len(candidates) > 1:
        return ends + weights
    # Columns of text are passed over, and so are the numbers that Gephi gives to its edges.
    others = [k for k in used if k not in ends and not names.is_bookkeeping(key(header[k]))]
    if numeric := weights or [k for k in others if table.has_numbers(k)]:
        raise _unclear(table, ends, numeric)
    return ends


def _ends(table: Table, found: names.Ends | None, candidates: list[int]) -> list[int]:
    """Return the two columns that are named like nodes, or else the first two."""
    if found is None:
        first = key(table.name(candidates[0]))
        ends, rivals = candidates[:2], candidates[1:3]
        is_clear = not names.is_bookkeeping(first) and not names.is_time(first)
    else:
        ends, is_clear = [found.source, found.target], found.are_sure
        rivals = [k for k in candidates if k < min(ends)][:2]
    if is_clear or len(rivals) < 2:
        return ends
    weights = find_weights(table.names or [])[:1]
    raise table.source.ambiguity(
        "two pairs of columns may hold the nodes",
        ("columns", list(map(table.reference, ends + weights)), "for one"),
        ("columns", list(map(table.reference, rivals + weights)), "for the other"),
    )


def _unclear(table: Table, ends: list[int], others: list[int]) -> ValueError:
    pair, third = list(map(table.reference, ends)), table.reference(others[0])
    readings: list[Reading] = [("columns", pair, "for edges without weights")]
    if table.has_numbers(others[0]):
        readings.append(("columns", [*pair, third], f"if {third!r} is the weight"))
    else:
        readings.append(("columns", [pair[0], third], f"if {third!r} is the target"))
    if len(table) > 2 and is_square(table):
        readings.append(("format", "adjacency", "if the table is a matrix"))
    every = [table.name(k) or k for k in table.used()]
    return table.source.ambiguity(
        f"it is unclear which of the columns {listing(every, 10)} to use", *readings
    )


def _refuse_fractions(table: Table, columns: list[int]) -> None:
    """Ask about nodes that are fractions in one column only: those are rather weights."""
    if (table.names and key(table.name(0))) or len(table.used()) < 3:
        return
    first, second = map(table.has_fractions, columns[:2])
    if first != second and not table.has_words(columns[first]):
        odd = columns[second]
        others = [k for k in table.used() if k != odd]
        raise table.source.ambiguity(
            f"column {odd} has fractions, which may be nodes or weights",
            ("columns", columns, "for nodes"),
            ("columns", [*others[-2:], odd], "for weights"),
        )


def _refuse_times(table: Table, columns: list[int], weights: np.ndarray) -> None:
    """Ask about a third column that no name vouches for, if its numbers may be times."""
    if find_weights([table.name(columns[2])]):
        return
    are_times = 2 * np.count_nonzero((weights > _TIMES[0]) & (weights < _TIMES[1])) > len(weights)
    are_years = (
        _YEARS[0] <= weights.min() and weights.max() <= _YEARS[1] and not (weights % 1).any()
    )
    if are_times or are_years:
        raise table.source.ambiguity(
            f"the third column has numbers such as {table.row(-1)[columns[2]]}, "
            "which may be times or weights",
            ("columns", columns[:2], "for times"),
            ("columns", columns, "for weights"),
        )


def _refuse_totals(table: Table, columns: list[int], pairs: np.ndarray) -> None:
    source, target = (table.row(-1)[k] for k in columns[:2])
    is_total = names.is_total(key(source)) and is_number(target)
    if is_total and (pairs == pairs[0, -1]).sum() == 1:
        table.fail(-1, "looks like a row of totals; remove it, or move it up if it is an edge")


def _two_sides(ids: list[Hashable], pairs: np.ndarray) -> tuple[list[Hashable], np.ndarray]:
    """Keep apart the two kinds of node of a bipartite file, which are both numbered from 1."""
    (left, sources), (right, targets) = (np.unique(ends, return_inverse=True) for ends in pairs)
    sides = [*(f"L{ids[k]}" for k in left), *(f"R{ids[k]}" for k in right)]
    return [*sides], np.stack([sources, targets + len(left)])
