"""A cached kernel is compiled again when a kernel or a constant that it imports changes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import mtamcr_env

SOURCES = {
    "constant": "OFFSET = 1\n",
    "callee": "from mtamcr_env.compiled import kernel\nfrom mtamcr_env.constant import OFFSET\n"
    "@kernel\ndef add_offset(x):\n    return x + OFFSET\n",
    "caller": "from mtamcr_env import callee\nfrom mtamcr_env.compiled import kernel\n"
    "@kernel\ndef compute(x):\n    return 10 * callee.add_offset(x)\n",
}


def test_editing_an_imported_file_recompiles_its_callers(tmp_path):
    package = tmp_path / "mtamcr_env"
    package.mkdir()
    for name in ("compiled", "kernel_cache"):
        shutil.copy(Path(mtamcr_env.__file__).with_name(f"{name}.py"), package)
    for name, source in (SOURCES | {"__init__": ""}).items():
        (package / f"{name}.py").write_text(source)

    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_CACHE_LOCATOR_CLASSES": ""}

    def run_kernel():
        code = "from mtamcr_env.caller import compute; print(compute(1))"
        process = subprocess.run(
            [sys.executable, "-B", "-c", code],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        return int(process.stdout), "compiling kernels" in process.stderr

    assert run_kernel() == (20, True)
    assert run_kernel() == (20, False)
    (package / "constant.py").write_text("OFFSET = 2\n")
    assert run_kernel() == (30, True)
