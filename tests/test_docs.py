"""The Python in the README and the pages of the primitives runs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TOPICS = "primitives", "memory", "convolution", "softmax", "pooling", "reorder"
PAGES = ["README.md", *(f"docs/{name}.md" for name in TOPICS)]


@pytest.mark.parametrize("name", PAGES)
def test_the_code_of_a_page_runs(name):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.S)
    assert blocks
    namespace = {}
    for block in blocks:
        exec(compile(block, name, "exec"), namespace)
