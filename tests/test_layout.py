"""The rules of docs/architecture.md that the import linter cannot hold."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import grimp

import unetkit

PACKAGE = Path(unetkit.__file__).parent
TREES = {path: ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def test_no_imports_form_a_circle():
    graph = grimp.build_graph("unetkit", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(TREES)


def test_a_class_name_has_one_meaning():
    names = Counter(
        node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_only_the_command_spells_its_flags():
    """Elsewhere, `findings.option` gives both spellings. Whole commands in backticks are fine."""
    found = []
    for path, tree in TREES.items():
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = [n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in docstrings]
        if PACKAGE / "cli" not in path.parents:
            found += [
                t for t in texts if isinstance(t, str) and re.search(r"\s--[a-z]", re.sub("`.*?`", "", t))
            ]
    assert found == []
