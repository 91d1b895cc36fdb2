"""The import graph: layer order, absence of cycles, and modules with a single owner.

Lazy imports, imports inside functions and imports under TYPE_CHECKING all count.
"""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fastmix

LAYERS = [  # From lowest to highest
    {"_version"},
    {"_utils"},
    {"_kernels"},
    {"_runtime"},
    {"_compute"},
    {"_data"},
    {"_io"},
    {"_distributions"},
    {"_em"},
    {"_clustering"},
    {"_search"},
    {"_fitting"},
    {"_reporting"},
    {"_estimators"},
    {"_config", "datasets", "kernels"},
    {"__init__"},
    {"_cli"},
    {"__main__"},
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer}
PACKAGE_DIRECTORY = Path(fastmix.__file__).parent


def parse_modules(directory):
    """Return the syntax tree of each module by dotted name; a package's ends in `.__init__`."""
    return {
        ".".join(path.relative_to(directory.parent).with_suffix("").parts): ast.parse(
            path.read_bytes()
        )
        for path in directory.rglob("*.py")
    }


def iterate_imported_names(module_name, tree):
    """Yield the absolute dotted name of every module or attribute that `tree` imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative_name = "." * node.level + (node.module or "")
            parent_name = resolve_name(relative_name, module_name.rpartition(".")[0])
            yield from (f"{parent_name}.{alias.name}" for alias in node.names)


def build_import_graph(directory):
    """Return, for each module under `directory`, the set of those modules that it imports."""
    trees = parse_modules(directory)

    def find_defining_module(name):
        parent_name = name.rpartition(".")[0]
        candidates = name, f"{name}.__init__", parent_name, f"{parent_name}.__init__"
        return next((candidate for candidate in candidates if candidate in trees), None)

    return {
        name: set(map(find_defining_module, iterate_imported_names(name, tree))) - {None}
        for name, tree in trees.items()
    }


def find_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def get_layer_name(module_name):
    return module_name.split(".")[1]


@pytest.fixture(scope="module")
def import_graph():
    return build_import_graph(PACKAGE_DIRECTORY)


def test_every_module_belongs_to_a_layer(import_graph):
    assert set(map(get_layer_name, import_graph)) == set(LAYER_INDICES)


def test_no_module_imports_a_higher_layer(import_graph):
    upward_imports = {
        (importer, imported)
        for importer, imported_modules in import_graph.items()
        for imported in imported_modules
        if LAYER_INDICES[get_layer_name(imported)] > LAYER_INDICES[get_layer_name(importer)]
    }
    assert upward_imports == set()


def test_import_graph_has_no_cycle(import_graph):
    assert find_cycle(import_graph) is None


@pytest.mark.parametrize(
    "source",
    [
        "import package.first",
        "from package import first",
        "from .first import value",
        "lazy from package.first import value",
        "def function():\n    from package.first import value",
        "if TYPE_CHECKING:\n    from package.first import value",
    ],
)
def test_cycle_detection_counts_every_import_form(tmp_path, source):
    directory = tmp_path / "package"
    directory.mkdir()
    (directory / "__init__.py").touch()
    (directory / "first.py").write_text("from package import second")
    (directory / "second.py").write_text(source)
    assert set(find_cycle(build_import_graph(directory))) == {"package.first", "package.second"}


def test_only_runtime_and_wrappers_import_kernels(import_graph):
    importing_layers = {
        get_layer_name(importer)
        for importer, imported_modules in import_graph.items()
        if "_kernels" in map(get_layer_name, imported_modules)
    }
    # `_config.warmup` compiles the kernels.
    assert importing_layers <= {"_kernels", "_runtime", "_compute", "_config"}


def test_only_thread_pools_module_creates_threads():
    thread_classes = {"Thread", "ThreadPool", "ThreadPoolExecutor", "Timer"}
    creating_modules = {
        name
        for name, tree in parse_modules(PACKAGE_DIRECTORY).items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in thread_classes
    }
    assert creating_modules == {"fastmix._runtime.thread_pools"}
