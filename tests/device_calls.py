"""One call of every public name that computes something, on whichever device its input is on."""

from types import SimpleNamespace

import torch

import torchgsp as tg

NODES = 18
# Results, errors, readers of files, which run on the host, and modules.
NOT_CALLS = {
    *("ConvergenceError", "History", "Imputation", "Labelling", "Prediction", "Recovery"),
    *("SmoothedMapping", "PyramidCoefficients", "Info", "Result", "progress"),
    *("read_graph", "read_labels", "read_values", "generators", "nn", "recovery", "responses"),
}


def inputs(device):
    """The same on every device, in float64, with gradients in ``x`` and the weights."""
    torch.manual_seed(0)
    points = torch.rand(NODES, 2, dtype=torch.float64)
    near, nodes = tg.Graph.from_points(points, 4), torch.arange(NODES)
    x = torch.randn(NODES, 3, dtype=torch.float64).to(device).requires_grad_()
    weights = near.edge_weight.to(device, copy=True).add_(0.1).requires_grad_()
    labels = torch.where(nodes % 3 == 0, nodes % 2, -1).to(device)
    graph = tg.Graph.from_edges(near.edge_index.to(device), weights)
    return SimpleNamespace(
        g=graph, x=x, weights=weights, labels=labels, mask=labels >= 0, nodes=nodes.to(device)
    )


def wavelets(c):
    return tg.Wavelets(c.g, 2, order=5)


def transform(c):
    found = wavelets(c).analysis(c.x)
    others = wavelets(c).atoms([1]), *wavelets(c).frame_bounds()
    return found, wavelets(c).adjoint(found), wavelets(c).inverse(found, 0.01), *others


def graph(c):
    batch = tg.Graph.from_graphs([c.g, c.g.to(torch.float32).to(torch.float64)])
    built = [
        tg.Graph.from_points(c.x, 4),
        tg.Graph.from_points(c.x, radius=1.0),
        tg.Graph.from_points(c.x.repeat(1, 4), 4, metric="cosine", exact=False),
        tg.Graph.from_features(c.x),
        tg.Graph(c.g.adjacency()),
    ]
    exported = torch.tensor([c.g.to_scipy().sum(), c.g.to_networkx().size("weight")])
    smooth = tg.ssl_filter(batch, c.x.repeat(2, 1), 3.0)
    return *(g.degree for g in built), batch.lmax(), smooth, exported.to(c.x.device)


def basis(c):
    modes = tg.fourier_basis(c.g, 4)
    return modes.eigenvalues, modes.inverse(modes.transform(c.x))


def pyramid(c):
    levels = tg.Pyramid(c.g, 2)
    return levels.synthesis(levels.analysis(c.x))


def walks(c, function):
    """Devices draw different numbers, so walk round a directed ring."""
    ring = tg.generators.cycle(5, directed=True).to(c.x.device)
    return function(ring, 7, starts=c.nodes[:2], n_walks=2)


def filtered(name, *arguments):
    def call(c):
        response = getattr(tg.responses, name)(*arguments)
        return tg.spectral_filter(c.g, c.x, response, order=12)

    return call


def solver(name, *arguments):
    def call(c):
        solve = getattr(tg.recovery, name)
        return solve(c.x[:6].T, [1.0, 2.0, 3.0], tg.recovery.prox_l1, *arguments, steps=4).x

    return call


def layer(name, **options):
    def call(c):
        module = getattr(tg.nn, name)(**options).to(c.x)
        results = [module(c.x, c.g), module(c.x, c.g.edge_index, c.weights)]
        return *results, module(c.x, c.g.to_scipy())

    return call


def estimator(name):
    def call(c):
        x = c.x.detach()
        y = torch.where(c.mask, x[:, 0], torch.nan) if "Regressor" in name else c.labels
        model = getattr(tg.estimators, name)("knn", device=x.device).fit(x, y)
        return torch.tensor(model.predict(x[:9] + 0.01)).to(x)

    return call


def gaps(c):
    return torch.where(c.mask[:, None].roll(1) & (c.x > 0), torch.nan, c.x).repeat(1, 2)


CALLS = {
    "Graph": graph,
    "ssl_filter": lambda c: tg.ssl_filter(c.g, c.x, c.x[0].exp(), 0.3),
    "ssl_sweep": lambda c: tg.ssl_sweep(c.g, c.x, [1.0, 9.0]),
    "classify": lambda c: [
        tg.classify(c.g, c.labels, **options).probabilities
        for options in ({"alpha": 0.01}, {"method": "poisson"}, {"priors": [1, 2], "balance": 1})
    ],
    "tune": lambda c: tg.classify(c.g, c.labels, **tg.tune(c.g, c.labels)).probabilities,
    "label_nodes": lambda c: tg.label_nodes(c.g, c.labels).labels,
    "suggest_labels": lambda c: c.mask[tg.suggest_labels(c.g, c.labels, 3)],
    "correct_and_smooth": lambda c: (
        tg.correct_and_smooth(c.g, c.x[:, :2].softmax(1), c.labels).probabilities
    ),
    "interpolate": lambda c: tg.interpolate(c.g, c.x, c.mask),
    "regress": lambda c: tg.regress(c.g, c.x, c.mask),
    "impute": lambda c: tg.impute(c.g, gaps(c), tol=1e-5).values,
    "learn_graph": lambda c: tg.learn_graph(gaps(c)[:6], theta=1.0).degree,
    "tv_denoise": lambda c: tg.tv_denoise(c.g, c.x, 0.3),
    "kron_reduce": lambda c: tg.kron_reduce(c.g, c.nodes[::2]).degree,
    "Pyramid": pyramid,
    "spectral_filter": lambda c: tg.spectral_filter(c.g, c.x, tg.responses.heat(c.x[0, 0].exp())),
    "chebyshev_filter": lambda c: tg.chebyshev_filter(c.g, c.x, c.x[1], "random_walk"),
    "wiener_denoise": lambda c: tg.wiener_denoise(c.g, c.x, tg.responses.heat(1.0), 0.5),
    "exponential_window": filtered("exponential_window", 0.5, 2),
    "heat": filtered("heat", 1.0),
    "rectangular": filtered("rectangular", 0.5, 2),
    "ssl": filtered("ssl", 2.0),
    "wave": filtered("wave", 1.0, 0.3),
    "Wavelets": transform,
    "fourier_basis": basis,
    "FourierBasis": lambda c: tg.fourier_basis(c.g).eigenvalues,
    "gradient": lambda c: tg.gradient(c.g, c.x),
    "divergence": lambda c: tg.divergence(c.g, tg.gradient(c.g, c.x)),
    "dirichlet_energy": lambda c: tg.dirichlet_energy(c.g, c.x),
    "wavelet_lasso": lambda c: tg.wavelet_lasso(wavelets(c), c.x, c.mask, tol=0.01).signal,
    "wavelet_mixed_norm": lambda c: tg.wavelet_mixed_norm(wavelets(c), c.x, c.mask, steps=4).signal,
    "fista": solver("fista"),
    "ista": solver("ista"),
    "constrained": solver("constrained", 0.1),
    "LinearOperator": lambda c: (
        tg.recovery.fista(
            tg.recovery.LinearOperator(torch.neg, torch.neg), c.x, tg.recovery.prox_l1, steps=2
        ).x
    ),
    "project_ball": lambda c: tg.recovery.project_ball(c.x, 1.0),
    "prox_l1": lambda c: tg.recovery.prox_l1(c.x, 0.5),
    "prox_mixed_norm": lambda c: tg.recovery.prox_mixed_norm(c.x, 0.5),
    "most_distant_nodes": lambda c: torch.as_tensor(tg.most_distant_nodes(c.g)).to(c.x),
    "node_amplitudes": lambda c: tg.node_amplitudes(c.g),
    "random_walks": lambda c: walks(c, tg.random_walks),
    "graph_to_series": lambda c: walks(c, tg.graph_to_series),
    "series_to_graph": lambda c: tg.series_to_graph(c.x.T, 4).degree,
    "roughness": lambda c: tg.roughness(c.x.T),
    "permutation_cost": lambda c: tg.permutation_cost(c.g, c.nodes),
    "permutation_mapping": lambda c: tg.permutation_mapping(c.g).sort().values,
    "smooth_mapping": lambda c: tg.smooth_mapping(c.g, c.x[:, 0], 3.0).amplitudes,
    "SSLFilter": layer("SSLFilter"),
    "ChebyshevFilter": layer("ChebyshevFilter", order=3),
    "WaveletTransform": layer("WaveletTransform", order=5),
    "SparseRecovery": layer("SparseRecovery", order=5, steps=2),
    "LabelSpreading": estimator("LabelSpreading"),
    "LabelPropagation": estimator("LabelPropagation"),
    "LabelSpreadingRegressor": estimator("LabelSpreadingRegressor"),
}
