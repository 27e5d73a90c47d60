"""Time random walks, and compare the roughness of our series with the permutation mapping's."""

import argparse
from functools import partial

import torch

import torchgsp as tg
from benchmarks.measure import seconds
from benchmarks.workloads import SYNTHETIC, load


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    torch.manual_seed(0)
    print("Millions of steps a second on 100,000 nodes: nodes alone, and amplitudes")
    for name in list(SYNTHETIC)[:4]:
        graph = load(name, 100_000, device).graph()
        for n_walks, length in (10_000, 1000), (1, 1_000_000):
            calls = (
                partial(f, graph, length, n_walks) for f in (tg.random_walks, tg.graph_to_series)
            )
            rates = "".join(f"{n_walks * length / seconds(call) / 1e6:9.1f}" for call in calls)
            print(f"  {name:15}{n_walks:7,} walks{rates}")

    torch.manual_seed(0)
    print("Roughness of 200 walks of 5,000 steps, pooled: Eq. (4), and the permutation")
    for name, graph in [
        ("directed cycle of 20", tg.generators.cycle(20, directed=True)),
        ("Minnesota roads", load("minnesota_roads", None, "cpu").graph()),
        ("4 blocks of 100", tg.generators.stochastic_block([100] * 4, 0.005 + 0.1 * torch.eye(4))),
    ]:
        nodes = tg.random_walks(graph, 5000, 200)
        results = []
        for mapping in tg.node_amplitudes(graph), tg.permutation_mapping(graph).float():
            series = mapping[nodes].double()
            results.append(float(series.diff().square().mean() / (2 * series.var())))
        print(f"  {name:22}{results[0]:10.5f}{results[1]:10.5f}")


if __name__ == "__main__":
    main()
