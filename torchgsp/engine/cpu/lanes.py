"""Vector types for Numba, whose own vectoriser would leave a row's sum in memory.

A *slice* is ``HEIGHT`` adjacent rows of a block. ``block[s]`` loads one as a single LLVM vector,
row after row, which stays in registers on any instruction set. Arithmetic is lane by lane, and a
number stands for itself in every lane. The functions here can be called from kernels only. Their
bodies run at compile time, and emit instructions.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

HEIGHT = 4
# How many groups ahead a gather's rows are asked for. It halves the time on a power-law graph.
AHEAD = 10
_INT = ir.IntType(32)
_Emit = Callable[..., Any]


class Lanes(types.Type):  # type: ignore[misc]
    """A slice in registers."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


class Block(types.Type):  # type: ignore[misc]
    """The address of a block of ``dtype``, whose slices are converted to and from ``lanes``."""

    def __init__(self, dtype: Any, lanes: Lanes) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Block({dtype}, {lanes})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, HEIGHT * kind.width))


register_model(Block)(models.PointerModel)


class _Emitter:
    """LLVM's builder, with shorthands for the vectors of one type."""

    def __init__(self, context: Any, builder: Any, lanes: Lanes) -> None:
        self.ir, self.width, self.vector = builder, lanes.width, context.get_value_type(lanes)

    def shuffle(self, first: Any, lanes: Iterable[int], second: Any = None) -> Any:
        mask = list(lanes)
        return self.ir.shuffle_vector(first, second or first, ir.VectorType(_INT, len(mask))(mask))

    def convert(self, value: Any, element: Any) -> Any:
        target = ir.VectorType(element, value.type.count)
        if isinstance(value.type.element, ir.IntType):
            return self.ir.uitofp(value, target)
        return (self.ir.fpext if element == ir.DoubleType() else self.ir.fptrunc)(value, target)

    def address(self, pointer: Any, index: Any, count: int) -> Any:
        first = self.ir.gep(pointer, [self.ir.mul(index, index.type(count))])
        return self.ir.bitcast(first, ir.VectorType(pointer.type.pointee, count).as_pointer())

    def load(self, pointer: Any, index: Any, count: int) -> Any:
        """Load run number ``index`` of ``count`` elements."""
        loaded = self.ir.load(self.address(pointer, index, count), align=1)
        return self.convert(loaded, self.vector.element)

    def store(self, pointer: Any, index: Any, value: Any) -> None:
        address = self.address(pointer, index, value.type.count)
        self.ir.store(self.convert(value, pointer.type.pointee), address, align=1)

    def members(self, indices: Any, group: Any) -> list[Any]:
        first = self.ir.gep(indices, [self.ir.mul(group, group.type(HEIGHT))])
        loaded = (self.ir.load(self.ir.gep(first, [_INT(k)])) for k in range(HEIGHT))
        return [self.ir.zext(index, group.type) for index in loaded]

    def gather(self, pointer: Any, indices: Any, group: Any, count: int) -> Any:
        """Load the runs that one group of ``HEIGHT`` indices names, end to end."""
        runs = [self.load(pointer, index, count) for index in self.members(indices, group)]
        while len(runs) > 1:
            pairs = zip(runs[::2], runs[1::2], strict=True)
            runs = [self.shuffle(low, range(2 * low.type.count), high) for low, high in pairs]
        return runs[0]

    def along_rows(self, values: Any) -> Any:
        return self.shuffle(values, (k // self.width for k in range(self.vector.count)))

    def splat(self, value: Any) -> Any:
        if isinstance(value.type, ir.VectorType):
            return value
        one = self.ir.insert_element(ir.VectorType(value.type, 1)(None), value, _INT(0))
        return self.shuffle(self.convert(one, self.vector.element), [0] * self.vector.count)


def _define(function: _Emit, emit: _Emit, result: Any, *patterns: tuple[Any, ...]) -> _Emit:
    """Compile calls of ``function`` on blocks or lanes by ``emit``."""

    def lanes_of(kinds: Any) -> Any:
        return next((getattr(k, "lanes", k) for k in kinds if isinstance(k, Block | Lanes)), None)

    class _Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, _: Any) -> Any:
            returned = {Lanes: lanes_of(kinds), Block: kinds[0]}.get(result, result)
            return returned(*map(types.unliteral, kinds)) if lanes_of(kinds) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(_Emitter(context, builder, lanes_of(signature.args)), *values)

    infer_global(function, types.Function(_Typing))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)
    return function


def _primitive(result: Any) -> Callable[[_Emit], _Emit]:
    return lambda emit: _define(emit, emit, result, (types.VarArg(types.Any),))


def _arithmetic(name: str) -> None:
    def emit(e: _Emitter, left: Any, right: Any) -> Any:
        return getattr(e.ir, f"f{name}")(e.splat(left), e.splat(right), flags=["contract"])

    for function in getattr(operator, name), getattr(operator, f"i{name}"):
        _define(function, emit, Lanes, (Lanes, Lanes), (Lanes, types.Float), (types.Float, Lanes))


for _name in "add", "sub", "mul":
    _arithmetic(_name)
_define(operator.getitem, lambda e, x, s: e.load(x, s, e.vector.count), Lanes, (Block, types.Any))
_define(operator.setitem, _Emitter.store, types.void, (Block, types.Any, Lanes))


@_primitive(Lanes)
def filled(e: _Emitter, like: Any, number: Any) -> Any:
    """Fill all lanes with a float."""
    return e.splat(number)


@_primitive(Block)
def block_at(e: _Emitter, like: Any, address: Any) -> Any:
    """Return the block at that address."""
    return e.ir.inttoptr(address, like.type)


@_primitive(Lanes)
def gather(e: _Emitter, block: Any, rows: Any, group: Any) -> Any:
    """Return the rows that one group of ``rows`` names."""
    return e.gather(block, rows, group, e.width)


@_primitive(types.void)
def prefetch(e: _Emitter, block: Any, rows: Any, group: Any) -> None:
    """Ask for the rows of a later :func:`gather`. Narrow blocks stay in cache without that."""
    if e.width * (8 if block.type.pointee == ir.DoubleType() else 4) < 32:
        return
    byte = ir.IntType(8).as_pointer()
    hint = e.ir.module.declare_intrinsic(
        "llvm.prefetch", [byte], ir.FunctionType(ir.VoidType(), [byte, _INT, _INT, _INT])
    )
    for row in e.members(rows, e.ir.add(group, group.type(AHEAD))):
        address = e.ir.bitcast(e.address(block, row, e.width), byte)
        e.ir.call(hint, [address, _INT(0), _INT(3), _INT(1)])


@_primitive(Lanes)
def by_row(e: _Emitter, like: Any, values: Any, group: Any) -> Any:
    """Fill each row with its member of one group of ``values``."""
    return e.along_rows(e.load(values, group, HEIGHT))


@_primitive(Lanes)
def by_graph(e: _Emitter, like: Any, values: Any, start: Any, graphs: Any, s: Any) -> Any:
    """Fill each row of slice ``s`` with ``values[start + graphs[row]]``."""
    return e.along_rows(e.gather(e.ir.gep(values, [start]), graphs, s, 1))


@_primitive(Lanes)
def by_column(e: _Emitter, block: Any, row: Any) -> Any:
    """Fill every row with one row of a block."""
    return e.shuffle(e.load(block, row, e.width), [*range(e.width)] * HEIGHT)


@_primitive(types.void)
def put_row(e: _Emitter, block: Any, row: Any, lanes: Any) -> None:
    """Store the first row of the lanes."""
    e.store(block, row, e.shuffle(lanes, range(e.width)))


@_primitive(Lanes)
def column_sums(e: _Emitter, lanes: Any) -> Any:
    """Fill every row with the sum of the rows."""
    count = shift = e.vector.count
    while (shift := shift // 2) >= e.width:
        lanes = e.ir.fadd(lanes, e.shuffle(lanes, (k ^ shift for k in range(count))))
    return lanes


@_primitive(types.void)
def add_row_sums(e: _Emitter, lanes: Any, totals: Any, group: Any) -> None:
    """Add the sum of each row to its member of one group of ``totals``."""
    while (count := lanes.type.count) > HEIGHT:
        lanes = e.ir.fadd(*(e.shuffle(lanes, range(k, count, 2)) for k in (0, 1)))
    e.store(totals, group, e.ir.fadd(e.load(totals, group, HEIGHT), lanes))


@_primitive(types.void)
def add_by_graph(e: _Emitter, lanes: Any, totals: Any, start: Any, graphs: Any, s: Any) -> None:
    """Add each row of slice ``s``, of width 1, to ``totals[start + graphs[row]]``."""
    for k, graph in enumerate(e.members(graphs, s)):
        total = e.ir.gep(totals, [e.ir.add(start, graph)])
        e.ir.store(e.ir.fadd(e.ir.load(total), e.ir.extract_element(lanes, _INT(k))), total)


@_primitive(Lanes)
def larger(e: _Emitter, first: Any, second: Any) -> Any:
    """Return the larger magnitudes. They are compared as bits, so that NaN is the largest."""
    size = 64 if e.vector.element == ir.DoubleType() else 32
    bits = ir.VectorType(ir.IntType(size), e.vector.count)
    a, b = (e.ir.and_(e.ir.bitcast(v, bits), bits(2 ** (size - 1) - 1)) for v in (first, second))
    return e.ir.bitcast(e.ir.select(e.ir.icmp_signed(">", a, b), a, b), e.vector)


@_primitive(Lanes)
def above(e: _Emitter, first: Any, second: Any) -> Any:
    """Return 1 where the first is above the second, and 0 elsewhere."""
    return e.convert(e.ir.fcmp_ordered(">", first, second), e.vector.element)


@_primitive(Lanes)
def select(e: _Emitter, condition: Any, first: Any, second: Any) -> Any:
    """Return the first where the condition is positive, and the second elsewhere."""
    return e.ir.select(e.ir.fcmp_ordered(">", condition, e.vector(None)), first, second)


@_primitive(Lanes)
def ratio(e: _Emitter, numerator: Any, denominator: Any) -> Any:
    """Divide, giving zero where the denominator is not positive."""
    return select(e, denominator, e.ir.fdiv(numerator, denominator), e.vector(None))


@_primitive(types.boolean)
def is_zero(e: _Emitter, lanes: Any) -> Any:
    """Tell whether every lane is zero."""
    flags = e.ir.fcmp_unordered("!=", lanes, e.vector(None))
    return cgutils.is_null(e.ir, e.ir.bitcast(flags, ir.IntType(e.vector.count)))
