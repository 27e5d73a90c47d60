"""Run under torchrun: a shard's time, memory and traffic, beside one process's."""

import argparse
import gc
from functools import partial

import torch
import torch.distributed as dist

import torchgsp as tg
from benchmarks import measure
from benchmarks.workloads import SYNTHETIC, load
from torchgsp.distributed.partition import divide
from torchgsp.graph import structure_of


def held_megabytes(device):
    """The dense tensors that are alive; sparse ones are views of them."""
    gc.collect()
    tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor)
    dense = (t for t in tensors if t.layout == torch.strided and t.device.type == device)
    return (
        sum({s.data_ptr(): s.nbytes() for s in (t.untyped_storage() for t in dense)}.values()) / 1e6
    )


def figures(build, columns, device):
    """Return the seconds of a solve and of a transform, and the megabytes held and at the peak."""
    before, graph = held_megabytes(device), build()
    x = torch.randn(graph.num_nodes, columns, device=graph.device)
    wavelets = tg.Wavelets(graph, laplacian="normalized", order=50, lmax=2)
    solve, transform = partial(tg.ssl_filter, graph, x, 99.0), partial(wavelets.analysis, x)
    solve()
    held = held_megabytes(device) - before
    peak = held + measure.peak_megabytes(solve, device)
    # Every rank must make the same number of calls.
    times = (sorted(measure.once(call) for _ in range(5))[2] for call in (solve, transform))
    return torch.tensor([*times, held, peak], device=graph.device)


def traffic(graph, parts):
    """Return the share of edges that are cut, and the most rows that a rank receives in a step."""
    ends = structure_of(graph).ends.long()
    ownership = divide(ends, graph.num_nodes, parts, None)
    owners = ownership.owners(ownership.positions)[ends]
    is_cut = owners[0] != owners[1]
    needs = (owners * graph.num_nodes + ends.flip(0))[:, is_cut].unique()
    return float(is_cut.float().mean()), int((needs // graph.num_nodes).bincount(minlength=1).max())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--graphs", nargs="+", choices=SYNTHETIC, default=["neighbours", "power-law"]
    )
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=16)
    options = parser.parse_args()
    run = partial(figures, columns=options.columns, device=options.device)

    for name in options.graphs:
        torch.manual_seed(0)
        workload = load(name, options.nodes, "cpu")
        graph = workload.graph()
        sharded = tg.distributed.shard(graph, device=options.device)
        structure, device = structure_of(sharded), sharded.device
        group, ghosts = structure.group, structure.num_ghosts
        if device.type == "cuda":
            torch.cuda.set_device(device)
        slowest = group.max(run(partial(tg.distributed.shard, graph, device=device)))
        received = int(group.max(torch.tensor(ghosts))) * options.columns * 4
        if group.rank == 0:
            edge_index, weights = (part.to(device) for part in workload[:2])
            one = run(lambda e=edge_index, w=weights: tg.Graph.from_edges(e, w.clone()))
            print(
                f"{name}, {graph.num_nodes:,} nodes, {options.columns} columns, {group.size} ranks"
            )
            titles = "ssl_filter, s", "analysis, s", "held, MB", "peak, MB"
            for title, own, whole in zip(titles, slowest.tolist(), one.tolist(), strict=True):
                print(f"  {title:15}{own:9.2f}, against {whole:9.2f}: {own / whole:.2f}")
            print(f"  a rank receives up to {received / 1e6:.1f} MB in a step")
            for parts in 2, 4, 8:
                cut, rows = traffic(graph, parts)
                megabytes = rows * options.columns * 4 / 1e6
                print(
                    f"  {parts} parts: {cut:.1%} of the edges are cut, {megabytes:.1f} MB",
                    flush=True,
                )
        dist.barrier()


if __name__ == "__main__":
    main()
