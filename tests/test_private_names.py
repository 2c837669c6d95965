"""Source code uses other libraries only through public names, which an upgrade does not remove."""

import ast
import builtins
import pkgutil
import re
from pathlib import Path

import pytest

ROOT_DIRECTORY = Path(__file__).parent.parent
PACKAGE_PATHS = (
    "coterie",
    "orchestrator/coterie_orchestrator",
    "services/coterie_agent",
    "services/coterie_model",
)
OWN_PACKAGES = {Path(path).name for path in PACKAGE_PATHS}
# The standard library documents `os._exit` and the methods of a named tuple.
DOCUMENTED_NAMES = {"_exit", "_replace", "_asdict", "_fields", "_make"}
PRIVATE_NAME = re.compile(r"_\w*[^\W_]")


def is_private_name(name):
    return bool(PRIVATE_NAME.fullmatch(name)) and name not in DOCUMENTED_NAMES


def is_foreign_private_path(path):
    package, *_ = parts = path.split(".")
    return package not in OWN_PACKAGES and any(map(is_private_name, parts))


def iter_imports(nodes):
    """Yield the local name and the dotted path of each absolute import."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((alias.asname or alias.name, prefix + alias.name) for alias in node.names)


def iter_defined_names(nodes):
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            if isinstance(node, ast.Name):
                yield node.id
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls"):
                yield node.attr


def iter_private_attributes(nodes, own_names):
    """Yield each private attribute that is accessed, also by a string, but never defined here."""
    for node in nodes:
        match node:
            case (
                ast.Attribute(attr=name)
                | ast.Subscript(ast.Call(ast.Name("vars")), ast.Constant(str(name)))
                | ast.Call(ast.Name("getattr" | "setattr"), [_, ast.Constant(str(name)), *_])
            ) if is_private_name(name) and name not in own_names:
                yield name


def iter_private_overrides(class_node, module_name, paths_by_name):
    private_names = set(filter(is_private_name, iter_defined_names(ast.walk(class_node))))
    for base_node in class_node.bases if private_names else ():
        name, dot, attributes = ast.unparse(base_node).partition("[")[0].partition(".")
        if name in vars(builtins):
            continue
        path = paths_by_name.get(name, f"{module_name}.{name}") + dot + attributes
        for base in getattr(pkgutil.resolve_name(path), "__mro__", ()):
            if base.__module__.partition(".")[0] not in OWN_PACKAGES:
                yield from (f"{base.__name__}.{name}" for name in private_names & set(vars(base)))


def find_private_names(nodes, module_name, own_names):
    imports = list(iter_imports(nodes))
    paths = [path for _, path in imports]
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
    if names & {"import_module", "__import__"}:
        # The argument may be assembled from any string in the module.
        strings = (node.value for node in nodes if isinstance(node, ast.Constant))
        paths += (text for text in strings if re.fullmatch(r"[\w.]+", str(text)))
    found_names = [path for path in map(str, paths) if is_foreign_private_path(path)]
    found_names += iter_private_attributes(nodes, own_names)
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            found_names += iter_private_overrides(node, module_name, dict(imports))
    return found_names


def test_source_code_uses_no_private_name_of_another_library():
    nodes_by_module = {}
    for package_directory in (ROOT_DIRECTORY / path for path in PACKAGE_PATHS):
        for path in package_directory.rglob("*.py"):
            parts = path.relative_to(package_directory.parent).with_suffix("").parts
            # protoc generates the modules of `coterie.v1`.
            if parts[:2] != ("coterie", "v1"):
                module_name = ".".join(parts).removesuffix(".__init__")
                nodes_by_module[module_name] = list(ast.walk(ast.parse(path.read_bytes())))
    own_names = {name for nodes in nodes_by_module.values() for name in iter_defined_names(nodes)}
    assert [
        f"{module_name}: {name}"
        for module_name, nodes in nodes_by_module.items()
        for name in find_private_names(nodes, module_name, own_names)
    ] == []


@pytest.mark.parametrize(
    ("source", "expected_name"),
    [
        ("import anyio._backends", "anyio._backends"),
        ("from openai import _client", "openai._client"),
        ("NAMES = ['openai._vendor']\nimportlib.import_module(NAMES[0])", "openai._vendor"),
        ("client._transport = None", "_transport"),
        ("vars(sys)['_base_executable']", "_base_executable"),
        ("import queue\nclass Stack(queue.Queue):\n def _get(self): pass", "Queue._get"),
    ],
)
def test_each_kind_of_private_use_is_detected(source, expected_name):
    assert find_private_names(list(ast.walk(ast.parse(source))), "sample", set()) == [expected_name]
