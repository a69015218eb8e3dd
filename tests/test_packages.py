"""The packages import one another one way, and the light ones stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ORDER = ["mtamcr_env", "cochpl_agent", "baselines", "mtamcr_bench"]


def imported_by(package):
    found = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                found.add(node.module or package)
    return {name.partition(".")[0] for name in found}


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_those_above_it(package):
    banned = {*ORDER[ORDER.index(package) + 1 :], *["torch", "torch_geometric"] * (package == "mtamcr_env")}
    assert "numpy" in imported_by(package)
    assert not imported_by(package) & banned
    assert (ROOT / package / "py.typed").exists()


def test_help_imports_nothing_heavy():
    code = "import sys, mtamcr_bench.cli as cli; cli.build_parser(); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "argparse" in modules
    assert not modules & {"numpy", "gymnasium", "torch", "pandas"}
