"""What every back end must compute, checked against dense matrices. Shards pass it too."""

import torch
from graphs import close, star_edges
from oracles import dense_laplacian

import torchgsp as tg
from torchgsp.engine import Operator
from torchgsp.graph import adjacency_of
from torchgsp.linalg.matrix import slot_products

NODES = 700
ATOL = {torch.float32: 2e-4, torch.float64: 1e-11}


def awkward_graph():
    """Rows without neighbours, short ones, a long one, and one of several segments."""
    pairs = torch.cat([torch.randint(680, (2, 900)), star_edges(600), 5 + star_edges(90)], 1)
    weights = torch.rand(pairs.shape[1], dtype=torch.float64)
    return tg.Graph.from_edges(pairs, weights / 500, NODES)


class Contract:
    """``graph`` holds the rows ``nodes`` of ``whole``. Its Laplacian has a norm below 1."""

    def __init__(self, whole, graph, columns, dtype, nodes=slice(None)):
        self.matrix = adjacency_of(graph).laplacian("combinatorial")
        self.dense = dense_laplacian(whole)
        self.engine, self.nodes = self.matrix.structure.engine, nodes
        self.columns, self.dtype, self.width = columns, dtype, self.engine.width(columns)
        self.damping, self.free = self.random(1).tanh(), self.random(NODES) < 0.5

    def random(self, rows, *depth):
        return torch.randn(rows, self.columns, *depth, dtype=torch.float64) / 4

    def on_device(self, signal, dtype=None):
        return signal.to(self.engine.device)[self.nodes].to(dtype or self.dtype)

    def load(self, signal, dtype=None):
        blocks = self.engine.empty(signal[0, 0].numel(), self.width, dtype or self.dtype)
        own, out = self.on_device(signal, dtype), blocks if signal.ndim == 3 else blocks[0]
        return self.engine.load(own, slice(0, self.columns), out)

    def row(self, values):
        padded = torch.nn.functional.pad(values, (0, self.width - self.columns))
        return padded.to(self.engine.device, self.dtype)

    def operator(self, is_masked=True):
        free = self.load(self.free, torch.bool) if is_masked else None
        return Operator(self.matrix.entries(self.dtype), self.row(self.damping), free)

    def expect(self, blocks, expected):
        found = torch.empty_like(expected := self.on_device(expected, blocks.dtype)).contiguous()
        self.engine.unload(blocks, found, slice(0, self.columns))
        close(found, expected, ATOL[blocks.dtype])
        assert not blocks[..., self.engine.num_nodes :, :].any()

    def recurrence(self):
        scalars, gains = torch.randn(5, 3).double() / 2, torch.randn(5, 2, 1).double() / 2
        scalars[0, 2] = scalars[2, 0] = 0
        for has_inputs in True, False:
            x, stack = self.random(NODES), self.random(NODES, 2)
            # The first step must not read the term before it.
            ring, blocks = [self.load(x * torch.nan), self.load(x)], self.load(stack)
            self.engine.recur(
                self.operator(has_inputs),
                [ring[k % 2] for k in range(7)],
                scalars.to(self.engine.device),
                gains.to(self.engine.device, self.dtype),
                *((blocks, None) if has_inputs else (None, blocks)),
            )
            older = 0
            for (a, b, c), gain in zip(scalars, gains[..., 0], strict=True):
                x, older = a * self.damping * (self.dense @ x) + b * x + c * older, x
                if has_inputs:
                    x = (x + stack @ gain) * self.free
                else:
                    stack = stack + x[..., None] * gain
            self.expect(ring[0], x)
            self.expect(blocks, stack)

    def conjugate_gradient(self):
        """The second column is within its target from the start."""
        x, r = torch.zeros_like(self.random(NODES)), self.random(NODES) * self.free
        targets, rr = torch.zeros_like(r[:1]), r.square().sum(0, keepdim=True)
        targets[:, 1:2] = 1e9
        blocks, rows = [self.load(each) for each in (x, r, x, x)], [self.row(rr)]
        for length in 2, 1:
            dots = blocks[0].new_zeros(length + 1, 3, self.width)
            dots[0, : len(rows[-1])] = rows[-1]
            self.engine.conjugate_gradient(
                self.operator(), [*blocks, blocks[1]], dots, self.row(targets)
            )
            rows += dots[1:]
        p = r
        for row in rows[1:]:
            q = (p - self.damping * (self.dense @ p)) * self.free
            length = (targets == 0) * rr / (p * q).sum(0)
            x, r = x + length * p, r - length * q
            rr, before = r.square().sum(0, keepdim=True), rr
            p = r + rr / before * p
            close(row[:1, : self.columns], rr, ATOL[self.dtype])
        self.expect(blocks[0], x)
        self.expect(blocks[1], r)

    def norms(self):
        x, weights = self.random(NODES), torch.rand(NODES).double()
        by_row = self.engine.by_row(self.on_device(weights, torch.float64))
        for is_max, order in (False, 2), (True, torch.inf):
            sizes, squares = self.engine.norms(self.load(x), by_row, is_max)
            close(sizes[0, : self.columns], (x.T * weights).norm(order, 1), ATOL[self.dtype])
            close(squares[0, : self.columns], x.square().sum(0), ATOL[self.dtype])

    def entry_products(self):
        u, v, structure = self.random(NODES), self.random(NODES), self.matrix.structure
        products = slot_products(structure, self.on_device(u), self.on_device(v))
        found = structure.total(products @ self.matrix.values)
        close(500 * found, 500 * (u * (self.dense @ v)).sum(), 10 * ATOL[self.dtype])


CLAUSES = [
    Contract.recurrence,
    Contract.conjugate_gradient,
    Contract.norms,
    Contract.entry_products,
]
