import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from matplotlib import pyplot

import torchgsp as tg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_wheel_runs_the_demo_outside_the_checkout_without_warnings(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    program = "import torchgsp.cli as cli; print(cli.__file__); cli.main(['demo'])"
    result = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": wheel},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(wheel)
    assert float(re.search(r"others: ([\d.]+)%", result.stdout)[1]) > 88


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_in_the_docs_run(page, request):
    request.addfinalizer(lambda: pyplot.close("all"))
    request.addfinalizer(lambda: dist.is_initialized() and dist.destroy_process_group())
    namespace = {}
    exec("\n".join(examples(page)), namespace)
    assert "tg" in namespace


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    modules = tg, tg.nn, tg.estimators, tg.distributed, tg.plot
    assert [name for module in modules for name in module.__all__ if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_extras_are_not_needed_to_import_or_to_load_a_graph(tmp_path):
    torch.save(tg.generators.path(3), tmp_path / "graph.pt")
    program = (
        "import sys; sys.modules.update(pandas=None, matplotlib=None, sklearn=None);"
        "import torchgsp, torch; print(torch.load(sys.argv[1]).num_nodes)"
    )
    command = [sys.executable, "-c", program, tmp_path / "graph.pt"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout == "3\n"
