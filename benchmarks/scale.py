"""Time and peak memory at growing sizes, up to the largest graphs that we claim."""

import argparse
import math
from functools import partial

import torch

import torchgsp as tg
from benchmarks import measure

# Nodes and stored entries a node.
LARGEST = {"cpu": (10_000_000, 10), "cuda": (50_000_000, 20)}


def lattice(size, degree, device):
    """A shuffled lattice with diagonals: it has geometry, and takes no search to make."""
    side = round(math.sqrt(size))
    offsets = [1, side, side - 1, side + 1, 2, 2 * side, 3, 3 * side, 2 * side - 1, 2 * side + 1]
    names = torch.randperm(size, dtype=torch.int32, device=device)
    pairs = [torch.stack([names, names.roll(offset)]) for offset in offsets[: degree // 2]]
    return torch.cat(pairs, 1)


def figures(function, device, columns):
    """Return seconds, megabytes and steps, all of one call."""
    found = []
    with measure.Traffic(device, columns) as traffic:
        megabytes = measure.peak_megabytes(lambda: found.append(measure.once(function)), device)
    return found[0], megabytes, traffic.steps


def run(size, degree, classes, device, previous):
    print(f"{size:,} nodes, {size * degree:,} stored entries, {classes} columns")
    torch.manual_seed(0)
    edge_index, built = lattice(size, degree, device), []
    nodes = torch.arange(size, device=device)
    labels = torch.where(nodes < size // 100, nodes % classes, -1)

    def signal():
        return torch.randn(size, classes, device=device)

    jobs = {
        "from_edges": lambda: lambda: built.append(tg.Graph.from_edges(edge_index)),
        "classify, first call": lambda: partial(tg.classify, built[0], labels),
        "classify": lambda: partial(tg.classify, built[0], labels),
        "ssl_filter": lambda: partial(tg.ssl_filter, built[0], signal(), 99.0),
    }
    if classes <= 10:
        transform = lambda: tg.Wavelets(built[0], laplacian="normalized", order=50, lmax=2)  # noqa: E731
        jobs["analysis"] = lambda: partial(transform().analysis, signal())
    for name, prepare in jobs.items():
        seconds, megabytes, steps = now = figures(prepare(), device, classes)
        growth = ""
        if name in previous:
            growth = "; {:.1f}x and {:.1f}x".format(
                *(now[k] / max(previous[name][k], 1e-9) for k in (0, 1))
            )
        print(f"  {name:22}{steps:6} steps{seconds:8.2f} s{megabytes:8.0f} MB{growth}", flush=True)
        previous[name] = now


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=LARGEST, default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--nodes", type=int, help="of the largest graph")
    options = parser.parse_args()
    device, previous = options.device, {}
    size, degree = options.nodes or LARGEST[device][0], LARGEST[device][1]
    for divisor in 100, 10, 1:
        run(size // divisor, degree, 10, device, previous)
    # On a GPU, this has more than 2^31 elements.
    run(size // 20, degree, 1000, device, {})


if __name__ == "__main__":
    main()
