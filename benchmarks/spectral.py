"""Time the spectral and series operations on a new graph, at two sizes, to show their growth."""

import argparse
import time

import torch

import torchgsp as tg

OPERATIONS = {
    "Graph.from_edges": lambda g, x: tg.Graph.from_edges(g.edge_index, g.edge_weight),
    "to_scipy": lambda g, x: g.to_scipy(),
    "laplacian": lambda g, x: g.laplacian("normalized"),
    "to_networkx": lambda g, x: g.to_networkx(),
    "to_pyg": lambda g, x: g.to_pyg(),
    "spectral_filter": lambda g, x: tg.spectral_filter(g, x, tg.responses.heat(1.0)),
    "wiener_denoise": lambda g, x: tg.wiener_denoise(g, x, lambda lam: 1 / (lam + 0.1), 1.0),
    "Wavelets.analysis": lambda g, x: tg.Wavelets(g).analysis(x),
    "Wavelets.inverse": lambda g, x: tg.Wavelets(g).inverse(x.expand(5, -1, -1).permute(1, 2, 0)),
    "gradient": lambda g, x: tg.gradient(g, x),
    "divergence": lambda g, x: tg.divergence(g, g.edge_weight[:, None].expand(-1, x.shape[1])),
    "dirichlet_energy": lambda g, x: tg.dirichlet_energy(g, x),
    "most_distant_nodes": lambda g, x: tg.most_distant_nodes(g),
    "node_amplitudes": lambda g, x: tg.node_amplitudes(g),
    "smooth_mapping": lambda g, x: tg.smooth_mapping(g, x[:, 0], 10.0),
    "random_walks": lambda g, x: tg.random_walks(g, 100, len(x) // 10),
    "series_to_graph": lambda g, x: tg.series_to_graph(x.T, 100),
    "roughness": lambda g, x: tg.roughness(x.T),
    "permutation_cost": lambda g, x: tg.permutation_cost(g, x[:, 0]),
    "permutation_mapping": lambda g, x: tg.permutation_mapping(g),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", default=list(OPERATIONS))
    parser.add_argument("--nodes", type=int, default=20_000, help="the smaller size")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    graphs = [tg.generators.sensor(options.nodes * factor) for factor in (1, 10)]
    print(f"Milliseconds on one thread, 4 columns: {options.nodes:,} nodes, and ten times as many")
    for name in options.operations:
        times = []
        for graph in graphs[0], *graphs:  # The first call loads the kernels.
            new = tg.Graph.from_edges(graph.edge_index, graph.edge_weight)
            x, start = torch.randn(graph.num_nodes, 4), time.process_time()
            OPERATIONS[name](new, x)
            times.append(1000 * (time.process_time() - start))
        print(f"{name:20}{times[1]:9.1f}{times[2]:9.1f}", flush=True)


if __name__ == "__main__":
    main()
