"""Rerun both examples of Shuman et al., and print the mean squared errors beside the paper's."""

import argparse
import time

import torch

import torchgsp as tg
from benchmarks import examples

# The builder, J, the lasso's lambda, and the paper's trials and errors.
EXAMPLES = {
    "Example 1": (examples.line, 4, 0.1, 50, [0.0079, 0.0062, 0.0048]),
    "Example 2": (examples.square, 3, 0.3, 20, [0.325, 0.317, 0.283]),
}


def run(build, n_scales, lam, trials, generator):
    """Return each method's errors over all nodes, one for each trial."""
    graph, values, mask = build(trials, generator)
    wavelets, given = tg.Wavelets(graph, n_scales), values.float()
    signals = {
        "lasso": tg.wavelet_lasso(wavelets, given, mask, lam).signal,
        "mixed norm": tg.wavelet_mixed_norm(wavelets, given, mask).signal,
        "harmonic": tg.interpolate(graph, given, mask),
    }
    everywhere = torch.ones_like(mask)
    return {k: examples.squared_errors(graph, f, values, everywhere) for k, f in signals.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, help="for each example; by default, the paper's")
    options, generator, start = (
        parser.parse_args(),
        torch.Generator().manual_seed(2027),
        time.time(),
    )
    for name, (*setting, trials, published) in EXAMPLES.items():
        trials = options.trials or trials
        print(f"{name}, {trials} trials: ours ± standard error, the paper's, and the ratio")
        for (method, errors), theirs in zip(
            run(*setting, trials, generator).items(), published, strict=True
        ):
            mean, spread = errors.mean(), errors.std() / trials**0.5
            print(f"  {method:12}{mean:8.4f} ± {spread:.4f}{theirs:9.4f}{mean / theirs:7.2f}")
    print(f"{time.time() - start:.1f} s")


if __name__ == "__main__":
    main()
