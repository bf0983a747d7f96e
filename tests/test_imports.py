"""The layers of docs/architecture.md."""

import ast
import graphlib
import pkgutil
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

import sparseup

ROOT = Path(sparseup.__file__).parent
LAYERS = [
    *(
        "__main__",
        "cli",
        "export",
        "preview",
        "training",
        "evaluation",
        "batch",
        "api",
        "data",
        "pipeline",
        "settings",
        "size",
    ),
    *("lengths", "io", "methods", "restoration", "image", "runtime", "kernels", "options", "errors"),
]
FILES = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


GRAPH = {name: set(list_imports(path)) for name, path in FILES.items() if name != "sparseup.__init__"}


def test_imports_point_downwards():
    upwards = [
        (name, other)
        for name, others in GRAPH.items()
        for other in others
        if other.startswith("sparseup.") and other != "sparseup.__version__"
        if LAYERS.index(other.split(".")[1]) < LAYERS.index(name.split(".")[1])
    ]
    assert upwards == []


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) >= set(GRAPH)


def test_no_packages_import_each_other():
    """There is no import cycle between sibling packages and modules, at any depth."""
    graph = defaultdict(set)
    for name, others in GRAPH.items():
        for other in others & {name.removesuffix(".__init__") for name in GRAPH}:
            importer_parts, imported_parts = name.split("."), other.split(".")
            common_length = len(list(takewhile(bool, map(str.__eq__, importer_parts, imported_parts))))
            if common_length < len(imported_parts):
                graph[".".join(importer_parts[: common_length + 1])].add(
                    ".".join(imported_parts[: common_length + 1])
                )
    assert graph["sparseup.cli"] >= {"sparseup.batch", "sparseup.settings"}
    graphlib.TopologicalSorter(graph).prepare()


def test_one_module_imports_numba_and_two_write_llvm():
    def find_importers(package):
        return {
            name
            for name, others in GRAPH.items()
            if any(f"{other}.".startswith(f"{package}.") for other in others)
        }

    assert find_importers("numba") == {"sparseup.kernels.compiler.lowering"}
    assert find_importers("llvmlite.ir") == {
        "sparseup.kernels.compiler.vector",
        "sparseup.kernels.compiler.amx",
    }


def test_the_benchmarks_import_only_what_exists():
    """No test runs the benchmarks, so a rename would break them undetected."""
    imported_names = {
        name
        for path in Path(__file__).with_name("benchmarks").glob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sparseup")
        for name in (f"{node.module}.{alias.name}" for alias in node.names)
    }
    assert len([pkgutil.resolve_name(name) for name in imported_names]) > 10
