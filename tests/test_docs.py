"""The Python in the README and the manual runs, their links lead somewhere, and public names have docstrings."""

import importlib
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from docs import api
from docs.pictures import draw
from primdesc.cli import main

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


def python_of(name):
    return re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.S)


@pytest.mark.parametrize("name", [name for name in PAGES if python_of(name)])
def test_the_code_of_a_page_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRIMDESC_TUNING_FILE", str(tmp_path / "tuning.json"))
    namespace = {}
    for block in python_of(name):
        if "import torch" in block:
            pytest.importorskip("torch")
        if "packed.safetensors" in block:
            weights = {"conv1.weight": np.ones((8, 3, 3, 3), np.float32)}
            pytest.importorskip("safetensors.numpy").save_file(weights, "model.safetensors")
            assert main(["reorder", "model.safetensors", "packed.safetensors", "--from=oihw", "--to=OIhw4i4o"]) == 0
        exec(compile(block, name, "exec"), namespace)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_a_file_and_a_heading(name):
    page = ROOT / name
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
            link
        )


@pytest.mark.parametrize("name", draw.PICTURES)
def test_a_picture_shows_what_its_descriptor_says(name):
    assert (ROOT / f"docs/pictures/{name}.svg").read_text() == draw.svg(*draw.PICTURES[name])


def test_the_api_reference_is_built_from_todays_docstrings():
    pytest.importorskip("torch")
    assert (ROOT / "docs/api.md").read_text() == api.page(), "run python -m docs.api"


@pytest.mark.parametrize("name", ["primdesc", "primdesc.functional", "primdesc.torch", "primdesc.bench"])
def test_public_names_have_docstrings(name):
    if name == "primdesc.torch":
        pytest.importorskip("torch")
    module = importlib.import_module(name)
    for public in (getattr(module, entry) for entry in module.__all__):
        own = (
            [value for key, value in vars(public).items() if not key.startswith("_")] if inspect.isclass(public) else []
        )
        members = [value for value in own if inspect.isfunction(value) or isinstance(value, property)]
        assert public.__doc__, public
        assert all(member.__doc__ or member.__name__.startswith("model_") for member in members), public


FLIP_PROGRAM = """
import numpy as np
import primdesc as dnn
from primdesc.bench import Settings, describe, read_problems
from primdesc.ops.flip.desc import FlipDesc
from primdesc.ops.flip.function import flip
from primdesc.verify.series import all_series
from tests.common import execute
from tests.cuda.host import host_engine

x = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4)
assert (flip(x, 1) == x[:, ::-1]).all()
for engine in dnn.Engine("cpu"), host_engine():
    y = np.empty_like(x)
    src, dst = (dnn.Memory(dnn.MemoryDesc(x.shape, "f32"), engine, array) for array in (x, y))
    desc = FlipDesc(engine, src=src.desc, axis=2, attr=dnn.Attr(post_ops=[dnn.Eltwise("relu")]))
    execute(desc, engine, src=src, dst=dst)
    assert (y == np.maximum(x[..., ::-1], 0)).all()

(problem,) = read_problems("2x3x4", {"driver": "flip", "axis": "2"})
assert describe(engine, problem, Settings()).query("axis") == 2
series = all_series(0, ["flip"])
assert all(each.regime.aims == ("cuda:direct",) for each in series)
assert len({next(each.recipes()).options["axis"] for each in series}) > 1
"""


def test_the_operation_of_the_guide_works(tmp_path):
    for folder in ("primdesc", "kernels", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    guide = (ROOT / "docs/adding-an-operation.md").read_text()
    for path, text in re.findall(r"```(?:py|cuda)\n(?:#|//) (\S+)\n(.*?)```", guide, re.S):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    registry = tmp_path / "primdesc/ops/registry.py"
    registry.write_text(registry.read_text().replace(",\n)\n", ',\n    "primdesc.ops.flip",\n)\n'))
    subprocess.run([sys.executable, "-c", FLIP_PROGRAM], cwd=tmp_path, check=True)
