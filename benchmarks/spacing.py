"""The errors of the wavelet regressions over the harmonic one, from few labels to many."""

import argparse

import torch

import torchgsp as tg
from benchmarks import examples

SHARES = [0.002, 0.01, 0.1, 0.5]


def signals(x, y):
    """Two smooth signals, then two with a jump."""
    pieces = torch.where(y < 1 - x, x**2 + y**2, -2 * x)
    return torch.stack([x + y, (7 * x).sin() * (4 * y).cos(), (x > 0.4).float(), pieces], 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=100, help="the root of the number of nodes")
    parser.add_argument("--trials", type=int, default=2)
    options, generator = parser.parse_args(), torch.Generator().manual_seed(2027)
    side, nodes = options.side, torch.arange(options.side**2)
    sensor = tg.generators.sensor(len(nodes), generator=generator)
    graphs = {
        "Sensor": (sensor, signals(*sensor.positions.T)),
        "Grid": (
            tg.generators.grid(side, side),
            signals(nodes // side / side, nodes % side / side),
        ),
    }
    print("| Graph | Labelled | Lasso: smooth | With a jump | Mixed norm: smooth | With a jump |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name, (graph, values) in graphs.items():
        truth, wavelets = values.repeat(1, options.trials), tg.Wavelets(graph)
        for share in SHARES:
            mask = examples.random_masks(len(nodes), share * len(nodes), truth.shape[1], generator)
            harmonic, *others = (
                (signal - truth).square().view(-1, 4).mean(0)
                for signal in (
                    tg.interpolate(graph, truth, mask),
                    tg.wavelet_lasso(wavelets, truth, mask).signal,
                    tg.wavelet_mixed_norm(wavelets, truth, mask).signal,
                )
            )
            ratios = (torch.stack(others) / harmonic).view(-1, 2).mean(1)
            print(f"| {name} | {share:.1%} | " + " | ".join(f"{r:.2f}" for r in ratios) + " |")


if __name__ == "__main__":
    main()
