"""Every Python example in the manual runs, in the order of its page."""

import re
from pathlib import Path

import numpy as np
import pytest

import fastmix

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: examples
    for page in PAGES
    if (examples := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))
}


@pytest.mark.filterwarnings("ignore:.*converge")
@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = fastmix.datasets.make_mixture(800, 2, 8, random_state=0)[0]
    np.save("day-1.npy", X)
    Path("runs").mkdir()
    np.savetxt("runs/a.csv", np.c_[X, np.ones(len(X))], delimiter=",", header="CD4,CD8,count")
    namespace = {"fastmix": fastmix}
    for example in EXAMPLES[page]:
        exec(example, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
