"""An edit to any code that a cell executes gives a new version; cells of other versions are kept apart."""

import importlib
import sys
from pathlib import Path

import pytest

import mtamcr_env
from mtamcr_bench.benchmark import measuring
from mtamcr_bench.benchmark.cells import Record
from mtamcr_bench.benchmark.versions import SourceHasher
from mtamcr_bench.jobs import Job
from mtamcr_bench.report.results import BenchmarkResults

SOURCES = {
    "own_agent.py": """
from own_package.base import Base

class Agent(Base):
    def act(self, conversations):
        import own_lazy_helper
        return self.create_policy(own_lazy_helper.SEED).act(conversations)
""",
    "own_lazy_helper.py": "SEED = 1\n",
    "own_package/__init__.py": "",
    "own_package/base.py": """
from .nested.constants import OFFSET
from mtamcr_env.random_agent import RandomAgent

class Base:
    def __init__(self, dataset, rules):
        pass

    def create_policy(self, seed):
        return RandomAgent(seed + OFFSET)
""",
    "own_package/nested/constants.py": "OFFSET = 0\n",
    "own_prior.py": "import own_prior_helper\n\nclass Prior:\n    pass\n",
    "own_prior_helper.py": "",
    "own_user.py": "class User:\n    errs = False\n",
    "own_unrelated.py": "",
}
JOB = Job("own_agent:Agent", simulated_user="own_user:User")
SETTINGS = {"prior": "own_prior:Prior"}


def unload_own_modules():
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]
    importlib.invalidate_caches()


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, source in SOURCES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    unload_own_modules()


def append_text(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.parametrize("name", SOURCES)
def test_an_edit_changes_the_version_if_the_job_imports_the_file(project, name):
    version = SourceHasher().compute_version(JOB, SETTINGS)
    append_text(project / name, "\n\n# a comment\n")
    assert SourceHasher().compute_version(JOB, SETTINGS) == version
    append_text(project / name, "EDITED = True\n")
    assert (SourceHasher().compute_version(JOB, SETTINGS) == version) == (name == "own_unrelated.py")


@pytest.mark.parametrize(
    ("edited_file", "is_executed"),
    [
        ("cochpl_agent/planner/lookahead.py", True),
        ("cochpl_agent/priors/learned/fitting.py", True),  # imported inside a function
        ("mtamcr_env/simulation/simulator.py", True),  # reached through Gymnasium's entry point
        ("baselines/crm.py", False),
    ],
)
def test_an_edit_to_the_project_changes_a_built_in_agents_version(monkeypatch, edited_file, is_executed):
    version = SourceHasher().compute_version(Job("planner"), {})
    edited_path = Path(mtamcr_env.__file__).parents[1] / edited_file
    assert edited_path.exists()
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + b"EDITED = 1\n" * (path == edited_path))
    assert (SourceHasher().compute_version(Job("planner"), {}) != version) == is_executed


def test_a_stale_cell_is_reported_kept_and_not_pooled(project, workspace, cli, inline_workers):
    command = workspace.make_arguments("own_agent:Agent")
    assert cli(*command)[0] == 0
    [stale_path] = workspace.list_cells()
    content = stale_path.read_bytes()
    (project / "own_lazy_helper.py").write_text("SEED = 22\n")
    unload_own_modules()

    assert f"stale    {stale_path.stem}" in cli(*command, "--dry-run")[1]
    code, output, _ = cli(*command, "--seeds", 0, 1)
    assert code == 0 and "Stale cells: 1" in output and "2 run, 0 already finished" in output
    assert stale_path.read_bytes() == content
    old, new = BenchmarkResults.open([workspace.output_directory]).groups
    assert (len(old.records), len(new.records)) == (1, 2)
    assert old.estimate("at").mean == Record.open(stale_path).results.at != new.estimate("at").mean
    assert old.version in old.format_title() and new.version in new.format_title()


def test_a_worker_that_imported_older_code_refuses(project, workspace, cli, inline_workers, monkeypatch):
    monkeypatch.setattr(measuring, "_LOADED_SOURCES", SourceHasher(pin_imported=True))
    command = workspace.make_arguments("own_agent:Agent")
    assert cli(*command)[0] == 0
    (project / "own_lazy_helper.py").write_text("SEED = 22\n")
    code, output, _ = cli(*command)
    assert code == 1 and "needs a restart" in output and len(workspace.list_cells()) == 1
