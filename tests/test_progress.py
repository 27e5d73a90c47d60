import torch

import torchgsp as tg
from torchgsp import monitor


def test_histories_follow_each_solver_to_its_tolerance():
    graph, x = tg.generators.sensor(400), torch.randn(400)
    with tg.progress(bar=False) as outer, tg.progress(bar=False) as histories:
        tg.ssl_filter(graph, x, 50.0)
        tg.wavelet_lasso(tg.Wavelets(graph), x, x > 1)
    assert outer == histories
    first, *_, last = histories
    assert (first.name, last.name) == ("conjugate gradient", "proximal iteration")
    assert first.residuals[0] == 1
    for history in first, last:
        assert history.iterations == sorted(history.iterations)
        assert history.residuals[-1] <= 1e-4


def test_only_long_work_shows_a_bar(monkeypatch, capsys):
    graph, x = tg.generators.path(50), torch.randn(50)
    with tg.progress():
        expected = tg.ssl_filter(graph, x, 9.0)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(monitor, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(monitor, "_REFRESH_SECONDS", 0)
    with tg.progress():
        assert tg.ssl_filter(graph, x, 9.0).equal(expected)
    assert "conjugate gradient 100%" in capsys.readouterr().err
    with tg.progress():
        tg.tune(graph, torch.arange(50) // 25)
    shown = capsys.readouterr().err
    assert "tuning" in shown
    assert "conjugate" not in shown
