#!/usr/bin/env bash
# Creates .venv with the Python of .python-version, and installs this checkout at the versions of constraints.txt.
# Usage: ./install.sh [EXTRAS], such as ./install.sh dev. uv downloads that Python if the machine lacks it.
set -euo pipefail
cd "$(dirname "$0")"

if ! command -v uv >/dev/null; then
    if [ ! -x .uv/bin/uv ]; then
        python3 -m venv .uv
        .uv/bin/pip install -qq --only-binary :all: uv
    fi
    PATH="$PWD/.uv/bin:$PATH"
fi
python_version="$(cat .python-version)"
if ! .venv/bin/python --version 2>/dev/null | grep -qF " $python_version."; then
    uv venv --quiet --clear --seed --python "$python_version" .venv
fi
echo "Installing mtamcr[${1:-all}] into .venv"
uv pip install --quiet --python .venv --only-binary :all: --no-binary mtamcr -c constraints.txt -e ".[${1:-all}]"
