import ast
import subprocess
import sys

import pytest
from support import ROOT

import omop_dml as od
from omop_dml.stats.methods import METHOD_NAMES, METHODS

PACKAGE = ROOT / "src/omop_dml"
LAYERS = [
    "errors",
    "notes",
    "atomic_write",
    "documents",
    "array_archive",
    "stats",
    "spec",
    "definitions",
    "cdm",
    "queries",
    "ingest",
    "backends",
    "extract",
]
LAYERS += ["results", "study", "check", "simulation", "report", "network", "synth", "demo", "cli"]
MODULES = sorted(p.relative_to(PACKAGE) for p in PACKAGE.rglob("*.py") if p.stem[0] != "_")


def imports(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_imports_go_one_way(module):
    layer, used = module.parts[0].removesuffix(".py"), set(imports(module))
    allowed = {"errors", "stats"} if layer == "stats" else set(LAYERS[: LAYERS.index(layer) + 1])
    assert {name.split(".")[1] for name in used if name.startswith("omop_dml.")} <= allowed
    if layer not in ("ingest", "backends"):
        assert not {name.split(".")[0] for name in used} & {"duckdb", "psycopg"}
    if module.name != "lanes.py":
        assert not used & {"llvmlite", "numba.extending", "numba.core"}


def test_every_public_name_loads():
    assert all(getattr(od, name).__name__ == name for name in od.__all__)


def test_a_study_can_name_every_method():
    assert set(METHOD_NAMES) == set(METHODS)


def test_help_loads_no_numerical_library():
    script = "import sys, omop_dml.cli as c; c.make_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & {"numpy", "pandas", "scipy", "numba", "sqlalchemy", "pydantic"}
