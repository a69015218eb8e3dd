import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("repeatable")

# A folder with `mirror/` (the benchmarks' published files) and `traces/` (recorded conversations).
REAL_DATA = Path(os.environ["MTAMCR_TEST_DATA"]).resolve() if os.environ.get("MTAMCR_TEST_DATA") else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not REAL_DATA:
        pytest.skip("MTAMCR_TEST_DATA is not set")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests neither touch the user's cache nor reach the network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MTAMCR_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("MTAMCR_MIRROR", str(REAL_DATA / "mirror" if REAL_DATA else tmp_path_factory.mktemp("empty")))
        yield


@pytest.fixture(scope="session")
def real_data():
    return REAL_DATA


@pytest.fixture(scope="session")
def demo():
    from mtamcr_env import load_dataset

    return load_dataset("demo")


@pytest.fixture
def cli(capsys):
    """Run `mtamcr` in this process, and return (exit code, stdout, stderr)."""
    from mtamcr_bench.cli import main

    def call(*args):
        code = main([str(arg) for arg in args])
        return code, *capsys.readouterr()

    return call
