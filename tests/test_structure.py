"""Imports and includes go one way, and kernels keep to the rules of docs/architecture.md."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from primdesc.ops.registry import drivers, operations

ROOT = Path(__file__).parent.parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "primdesc").rglob("*.py")
}
KERNELS = {path.relative_to(ROOT / "kernels").as_posix(): path.read_text() for path in ROOT.glob("kernels/**/*.cu*")}
OPERATIONS = [path.parent.name for path in ROOT.glob("primdesc/ops/*/__init__.py")]

# A module imports only from its own layer and those before it. "" is the package's own `__init__`.
LAYERS = (
    *(["base"], ["ir"], ["cpu"], ["cuda"], ["engine"], ["memory"], ["core"], ["calls"], ["cases"], ["ops"]),
    ["network"],
    ["layouts", ""],
    ["functional", "onnx", "torch", "files", "bench", "verify"],
    ["cli", "__main__"],
)
SHARED_KERNELS = ("ptx", "common", "epilogue", "gemm", "map", "reduce")
FAMILIES = ("gathered", "halo", "narrow_groups", "pointwise", "stencil", "toeplitz", "wgmma")


def imports_in(source):
    """Every import of a module: at its top, inside a function, or only for the type checker."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


IMPORTS = [
    (name, other) for name, path in MODULES.items() for other in imports_in(path.read_text()) if other in MODULES
]
INCLUDES = [(name, other) for name, text in KERNELS.items() for other in re.findall(r'#include "(.*/.*)"', text)]


def layer_of(module):
    folder = f"{module}.".split(".")[1]
    return next(number for number, layer in enumerate(LAYERS) if folder in layer)


def cycle_in(pairs):
    sorter = graphlib.TopologicalSorter()
    for name, other in pairs:
        sorter.add(name, other)
    try:
        return sorter.prepare()
    except graphlib.CycleError as error:
        return error.args[1]


def family_of(name):
    found = re.search(r"(?:^conv/|\.convolution\.cuda\.)(\w+)", name)
    return found[1] if found and found[1] in FAMILIES else None


def test_no_module_imports_from_a_later_layer():
    assert [(module, other) for module, other in IMPORTS if layer_of(other) > layer_of(module)] == []


@pytest.mark.parametrize("pairs", [IMPORTS, INCLUDES], ids=["imports", "includes"])
def test_there_is_no_cycle(pairs):
    assert cycle_in(pairs) is None


def test_operations_and_front_ends_form_no_cycle_of_folders():
    def folder(module):
        return ".".join(module.split(".")[: 3 if module.startswith("primdesc.ops.") else 2])

    assert cycle_in({(folder(name), folder(other)) for name, other in IMPORTS if folder(name) != folder(other)}) is None


def test_a_cycle_through_an_import_inside_a_function_is_seen():
    planted = imports_in("def later():\n    from primdesc.core import primitive")
    assert "primdesc.core.primitive" in cycle_in([*IMPORTS, *(("primdesc.base.errors", other) for other in planted)])


def operations_named_in(source):
    """Imports from its folder, uses of its descriptors or its kind, and comparisons of a kind with its name."""
    yield from (name for name in imports_in(source) if re.match(r"primdesc\.ops\.(?!registry)", name))
    descriptors = {
        each.desc_class.__name__ for operation in operations().values() for each in operation.passes.values()
    }
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and (
            node.attr in descriptors or ast.unparse(node.value).endswith("PrimitiveKind")
        ):
            yield node.attr
        elif isinstance(node, ast.Compare) and re.search(r"kind|driver|family|primitive", text := ast.unparse(node)):
            yield from (name for name in {*operations(), *drivers()} if repr(name) in text)


@pytest.mark.parametrize(
    "folder", ["ir", "cpu", "cuda", "engine", "memory", "core", "calls", "cases", "bench", "verify"]
)
def test_shared_code_names_no_operation(folder):
    paths = (ROOT / "primdesc" / folder).rglob("*.py")
    assert [(path.name, word) for path in paths for word in operations_named_in(path.read_text())] == []


@pytest.mark.parametrize(
    "line",
    [
        "from primdesc.ops.pooling import desc",
        "dnn.ReorderDesc(engine)",
        "x = dnn.PrimitiveKind.softmax",
        "x = desc.kind in ('softmax', 'other')",
    ],
)
def test_each_way_to_name_an_operation_is_seen(line):
    assert list(operations_named_in(line))


def test_a_family_of_convolution_kernels_is_used_by_no_other_nor_by_what_they_share():
    strays = {name for name, other in IMPORTS + INCLUDES if family_of(other) not in (None, family_of(name))}
    # The first lists them. The gathered kernels take any pointer, and so are every family's fallback.
    assert strays == {"primdesc.ops.convolution.cuda", "primdesc.ops.convolution.cuda.fallback"}


def test_planning_imports_no_gpu_library():
    planners = "".join(f"import primdesc.ops.{name}.cuda\n" for name in OPERATIONS)
    program = f"import sys\n{planners}print(sys.modules.keys() & {{'cuda', 'cupy', 'torch'}})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT) == "set()\n"


def test_a_kernel_includes_only_its_own_operation_and_what_all_share():
    def may_include(name, other):
        folder, others_folder = name.partition("/")[0], other.partition("/")[0]
        if folder == "ptx":
            return others_folder == "ptx" or other == "common/types.cuh"
        return others_folder in (*SHARED_KERNELS, folder)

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
    pages = [path for path in ROOT.glob("docs/*.md") if path.name != "adding-an-operation.md"]
    texts = [*KERNELS.values(), *(path.read_text() for path in (*MODULES.values(), *pages))]
    named = {name for text in texts for name in re.findall(r"(?<![\w/*>])\w+/[\w/]+\.(?:cuh?|py)\b", text)}
    folders = (ROOT, ROOT / "kernels", ROOT / "primdesc", ROOT / "primdesc/cuda")
    assert [name for name in named if not any((folder / name).exists() for folder in folders)] == []
