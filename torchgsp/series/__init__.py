"""Graphs as time series, and time series as graphs."""

from torchgsp.series.amplitudes import most_distant_nodes, node_amplitudes
from torchgsp.series.permutation import permutation_cost, permutation_mapping
from torchgsp.series.quantiles import roughness, series_to_graph
from torchgsp.series.smoothing import SmoothedMapping, smooth_mapping
from torchgsp.series.walks import graph_to_series, random_walks

__all__ = [
    "SmoothedMapping",
    "graph_to_series",
    "most_distant_nodes",
    "node_amplitudes",
    "permutation_cost",
    "permutation_mapping",
    "random_walks",
    "roughness",
    "series_to_graph",
    "smooth_mapping",
]
