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
    from torchgsp.engine.triton_engine import TritonOperator

    from torchgsp.engine import Structure
    from torchgsp.engine.walks import alias_table

    structure, _ = Structure.from_pairs(star_edges(leaves), leaves + 1)
    frame = TritonOperator.frame_for(structure, columns, True)
    x, values = frame.empty(dtype), torch.ones(len(frame.layout.slots), dtype=dtype)
    operator = TritonOperator(frame, values)
    dots = operator.step_and_dot(x, x)
    operator.move_solution(x, x, x, dots, dots, operator.move_residual(x, x, dots, dots))
    TritonOperator(frame, values, free=x).step(x, x, x, x, 0.1 * leaves)
    for z, w in (None, None), (None, x), (x, None), (x, x):
        operator.step(x, x, z, w)
    slots = torch.arange(leaves)
    TritonOperator.walk(alias_table(slots, slots, slots + 1.0, leaves), slots.int(), slots[None])
    TritonOperator.add_entry_products(frame, x[None], x[None], values)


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
    assert count == 16 * len(shapes) + 1
    for columns, dtype in shapes:
        exercise(100_000, columns, dtype)
    assert len(compiled) == count, "a new graph compiled a kernel again"

    for width, kernel in compiled.values():
        ptx = kernel.asm["ptx"]
        assert kernel.asm["cubin"]
        assert "atom." not in ptx, f"{kernel.name} is not repeatable"
        assert width <= 2 or re.search(r"ld\.global\S*\.v[24]", ptx), f"{kernel.name} loads singly"
        # Every product of a row and the width must be a 64-bit one.
        for line in kernel.asm["ttir"].splitlines():
            assert not re.search(r"arith\.muli .*xi32>", line), f"{kernel.name}: {line}"


if __name__ == "__main__":
    main()
