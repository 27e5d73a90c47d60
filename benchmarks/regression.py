"""The error of regress over that of harmonic interpolation, on unlabelled nodes, with ablations."""

import argparse
import statistics
import time
from functools import partial

import torch
from sklearn.datasets import load_digits

import torchgsp as tg
from benchmarks import examples
from benchmarks.workloads import dataset, load

HEADLINE = [
    "Example 1",
    "Example 2",
    "counties, 10% labelled",
    "Molène, half labelled",
    "digits, 100 labels",
]
PARTS = ["smooth", "geodesic"]


def tasks(generator):
    """Yield a name, a graph, the truth, a mask, and the noise over the truth's deviation."""

    def randn(*shape):
        return torch.randn(shape, generator=generator)

    def masked(graph, values, labels, trials):
        values = torch.as_tensor(values).float().view(graph.num_nodes, -1).expand(-1, trials)
        draws = torch.rand(values.shape, generator=generator) + values.isnan()
        return graph, values, draws.argsort(0).argsort(0) < labels

    def free_field(graph, trials):
        return tg.spectral_filter(
            graph, randn(graph.num_nodes, trials), lambda lam: (lam + 0.01) ** -0.5
        )

    yield HEADLINE[0], *examples.line(200, generator), 0
    yield HEADLINE[1], *examples.square(200, generator), 0
    counties = load("us_county_election", None, "cpu").graph(), dataset("us_county_election")["y"]
    yield HEADLINE[2], *masked(*counties, 311, 20), 0
    molene = load("molene_temperature", None, "cpu").graph(), dataset("molene_temperature")["y"]
    yield HEADLINE[3], *masked(*molene, 18, 744), 0
    images, digits = load_digits(return_X_y=True)
    digits = tg.Graph.from_points(images), digits
    yield HEADLINE[4], *masked(*digits, 100, 30), 0
    yield "counties, 1% labelled", *masked(*counties, 31, 50), 0
    yield "counties, 60% labelled", *masked(*counties, 1867, 10), 0
    yield "Molène, 8 labels", *masked(*molene, 8, 744), 0
    yield "digits, 30 labels", *masked(*digits, 30, 30), 0
    yield "Example 1, noisy", *examples.line(100, generator), 0.5
    yield "Example 2, noisy", *examples.square(200, generator), 0.5
    lastfm, country = (
        load("lastfm_asia", None, "cpu").graph(),
        torch.tensor(dataset("lastfm_asia")["y"]),
    )
    yield (
        "LastFM, one country or not",
        *masked(lastfm, country[:, None] == torch.arange(18), 380, 18),
        0,
    )
    hubs = tg.generators.barabasi_albert(2000, 2, generator=generator)
    smooth = tg.ssl_filter(hubs, randn(2000, 50), 10.0, 1)
    yield "hubs, smooth signal", *masked(hubs, smooth, 100, 50), 0
    yield "hubs, smooth signal, noisy", *masked(hubs, smooth, 100, 50), 1
    yield "hubs, white noise", *masked(hubs, randn(2000, 50), 20, 50), 0
    # Harmonic interpolation is all but optimal for these, so they show what choosing costs.
    for name, graph in [
        ("grid", tg.generators.grid(30, 30)),
        ("weighted sensor graph", tg.generators.sensor(900, 8, generator=generator)),
    ]:
        yield f"free field on a {name}", *masked(graph, free_field(graph, 100), 45, 100), 0


def cost(generator):
    """Print the processor time of regress in calls of interpolate, with 200 labels."""
    graph = tg.generators.sensor(60_000, generator=generator)
    values = torch.cat([graph.positions, (7 * graph.positions).sin()], 1)
    masks = examples.random_masks(graph.num_nodes, 200, 4, generator)
    cases = {
        "one column": (values[:, 0], masks[:, 0]),
        "four columns": (values, masks[:, 0]),
        "a mask for each of four columns": (values, masks),
    }
    tg.regress(graph, values[:, 0], masks[:, 0])
    for name, data in cases.items():
        seconds = []
        for method in tg.interpolate, tg.regress:
            method(tg.generators.sensor(300), data[0][:300], torch.rand(data[1][:300].shape) < 0.5)
            start = time.process_time()
            method(graph, *data)
            seconds.append(time.process_time() - start)
        print(f"{name:38}{seconds[1]:8.2f} s{seconds[1] / seconds[0]:8.1f} calls")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--cost", action="store_true", help="measure the time instead")
    options = parser.parse_args()
    generator = torch.Generator().manual_seed(options.seed)
    if options.cost:
        cost(generator)
        return
    methods = {"regress": tg.regress}
    for part in PARTS:
        methods[f"no {part}"] = partial(tg.regress, parts=[p for p in PARTS if p != part])
    methods["wavelet lasso"] = lambda graph, *data: (
        tg.wavelet_lasso(tg.Wavelets(graph), *data).signal
    )

    print(f"{'':38}" + "".join(f"{name:>14}" for name in methods))
    ratios = {}
    for name, graph, truth, mask, noise in tasks(generator):
        given = truth.float()
        if noise:
            given = given + noise * given.std() * torch.randn(given.shape, generator=generator)
        unknown = ~mask & truth.isfinite()
        harmonic, *others = (
            examples.squared_errors(graph, method(graph, given, mask), truth, unknown)
            for method in (tg.interpolate, *methods.values())
        )
        ratios[name] = [float(errors.mean() / harmonic.mean()) for errors in others]
        paired = (others[0] - ratios[name][0] * harmonic) / harmonic.mean()
        row = "".join(f"{ratio:14.3f}" for ratio in ratios[name])
        print(f"{name:38}{row}   (standard error {paired.std() / len(paired) ** 0.5:.3f})")
    means = map(statistics.geometric_mean, zip(*map(ratios.get, HEADLINE), strict=True))
    print(f"{'geometric mean of the first five':38}" + "".join(f"{mean:14.3f}" for mean in means))


if __name__ == "__main__":
    main()
