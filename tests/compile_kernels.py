"""Compile, for sm_90 and without a device, every kernel variant that the engine launches.

A stand-in driver names the target, and each launch stops after Triton's own argument binding and
compilation. This runs in its own process, because the tests switch the interpreter on.
"""

import re
from types import SimpleNamespace

import torch
import triton
from graphs import star_edges
from triton.backends.compiler import GPUTarget


def exercise(leaves, columns, dtype):
    from torchgsp.engine import Operator, Structure, step_scalars
    from torchgsp.engine.cuda.engine import TritonEngine
    from torchgsp.engine.walks import alias_table

    structure = Structure(star_edges(leaves), leaves + 1)
    # One column goes without long rows, and the others with them.
    structure.most_neighbours = leaves * (columns > 1)
    engine, part = TritonEngine(structure), slice(0, columns)
    stack, signal = engine.empty(2, engine.width(columns), dtype), torch.ones(leaves + 1, columns)
    x, entries = engine.load(signal, part, stack[0]), torch.ones(len(engine.slots), dtype=dtype)
    engine.unload(x, signal, part)
    plain, scalars = Operator(entries, x[:1]), step_scalars(1, 1, 1, 4, x.device)
    masked, gains = plain._replace(free=x.bool()), x.new_ones(4, 2, 1)
    engine.recur(plain, [x] * 6, scalars)
    engine.recur(masked, [x.float()] * 6, scalars, gains, stack.float())
    engine.recur(plain, [x] * 6, scalars, gains, None, stack)
    engine.conjugate_gradient(masked, [x] * 5, x.new_zeros(3, 3, x.size(1)), x[:1])
    engine.add_entry_products(stack, stack, entries)
    slots = torch.arange(leaves)
    engine.walk(alias_table(slots, slots, slots + 1.0, leaves), slots.int(), slots[None])


def main():
    target = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    compiled, run = {}, triton.JITFunction.run

    def compile_only(self, *args, **kwargs):
        kernel = run(self, *args, **kwargs | {"warmup": True})
        compiled[kernel.hash] = (kwargs.get("WIDTH", 1), kernel)

    triton.JITFunction.run = compile_only
    shapes = [(1, torch.float32), (10, torch.float32), (2, torch.float64), (64, torch.float64)]
    for columns, dtype in shapes:
        exercise(999, columns, dtype)
    count = len(compiled)
    assert count >= 9 * len(shapes) + 1
    for columns, dtype in shapes:
        exercise(100_000, columns, dtype)
    assert len(compiled) == count, "a new graph compiled a kernel again"

    for width, kernel in compiled.values():
        ptx = kernel.asm["ptx"]
        assert kernel.asm["cubin"]
        assert "atom." not in ptx, f"{kernel.name} is not repeatable"
        if width > 2 and kernel.name != "permute":  # A user's rows need not be aligned.
            assert re.search(r"ld\.global\S*\.v[24]", ptx), f"{kernel.name} loads singly"
        # Every product of a row and the width must be a 64-bit one.
        for line in kernel.asm["ttir"].splitlines():
            assert not re.search(r"arith\.muli .*xi32>", line), f"{kernel.name}: {line}"


if __name__ == "__main__":
    main()
