"""Imports and includes go one way, and kernels keep to the rules of docs/architecture.md."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "primdesc").rglob("*.py")
}
KERNELS = {path.relative_to(ROOT / "kernels").as_posix(): path.read_text() for path in ROOT.glob("kernels/**/*.cu*")}

# A module imports only from its own layer and those before it. "*" is all that is not named.
LAYERS = (
    ("errors", "text", "forks", "dtypes", "enums", "values", "problems", "backend"),
    ("cpu", "cuda"),
    ("*", "cuda.planning"),
    ("files", "functional", "verify"),
    ("torch", "bench"),
    ("cli", "__main__"),
)
FAMILIES = ("gathered", "halo", "narrow_groups", "pointwise", "stencil", "toeplitz", "wgmma")


def imports_of(module):
    """Those at the top of its file. One inside a function is made on first use, and may reach up."""
    for node in ast.parse(MODULES[module].read_text()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {module: set(imports_of(module)) for module in MODULES}
OWN_IMPORTS = [(module, other) for module in MODULES for other in IMPORTS[module] if other in MODULES]
INCLUDES = [(name, other) for name, text in KERNELS.items() for other in re.findall(r'#include "(.*/.*)"', text)]


def layer_of(module):
    numbers = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    parts = module.split(".")[1:]
    return next(numbers[name] for name in (".".join(parts[:2]), *parts[:1], "*") if name in numbers)


def family_of(name):
    found = re.search(r"\bconv[./](\w+)", name)
    return found[1] if found and found[1] in FAMILIES else None


def test_no_module_imports_from_a_later_layer():
    assert [(module, other) for module, other in OWN_IMPORTS if layer_of(other) > layer_of(module)] == []


@pytest.mark.parametrize("pairs", [OWN_IMPORTS, INCLUDES], ids=["imports", "includes"])
def test_there_is_no_cycle(pairs):
    sorter = graphlib.TopologicalSorter()
    for name, other in pairs:
        sorter.add(name, other)
    assert list(sorter.static_order())  # which raises `CycleError`


def test_a_family_of_convolution_kernels_is_used_by_no_other_nor_by_what_they_share():
    strays = {
        name
        for name, other in OWN_IMPORTS + INCLUDES
        if "conv" in re.split("[./]", name) and family_of(other) not in (None, family_of(name))
    }
    assert strays == {
        "primdesc.ops.convolution.cuda.fallback"
    }  # the gathered kernels take any pointer, for every family


def test_planning_imports_no_gpu_library():
    reached, unread = set(), ["primdesc.cuda.implementations"]
    while unread:
        new = IMPORTS.get(unread.pop(), set()) - reached
        reached |= new
        unread += new
    assert "primdesc.ops.convolution.cuda.wgmma.data" in reached
    assert not {name.partition(".")[0] for name in reached} & {"cuda", "cupy", "torch"}


def test_a_kernel_includes_only_its_own_operation_and_what_all_share():
    def may_include(name, other):
        folder, others_folder = name.partition("/")[0], other.partition("/")[0]
        if folder == "ptx":
            return others_folder == "ptx" or other == "common/types.cuh"
        return others_folder in ("ptx", "common", folder)

    assert [pair for pair in INCLUDES if not may_include(*pair)] == []


def test_inline_ptx_is_only_in_its_folder_and_each_shim_stands_for_a_file_there():
    assert [name for name, text in KERNELS.items() if re.search(r"\basm\b", text) and not name.startswith("ptx/")] == []
    shims = {f"ptx/{path.name}" for path in (ROOT / "tests/cuda/shim/ptx").iterdir()}
    assert shims <= {name for name in KERNELS if name.startswith("ptx/")}


def test_every_file_of_kernels_is_used_opens_with_a_comment_and_keeps_to_120_columns():
    python = "\n".join(path.read_text() for path in MODULES.values())
    used = {other for _, other in INCLUDES} | set(re.findall(r'"([\w/]+\.cuh?)"', python))
    assert used == {*KERNELS, "generated.cuh"}
    assert [name for name, text in KERNELS.items() if not text.startswith("// ")] == []
    assert [name for name, text in KERNELS.items() if max(map(len, text.splitlines())) > 120] == []


def test_comments_name_files_that_exist():
    texts = [*KERNELS.values(), *(path.read_text() for path in (*MODULES.values(), *ROOT.glob("docs/*.md")))]
    named = {name for text in texts for name in re.findall(r"(?<![\w/*])\w+/[\w/]+\.(?:cuh?|py)\b", text)}
    folders = (ROOT, ROOT / "kernels", ROOT / "primdesc", ROOT / "primdesc/cuda")
    assert [name for name in named if not any((folder / name).exists() for folder in folders)] == []
