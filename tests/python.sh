# shellcheck shell=bash
# What the checks in Python share. Sourcing it installs the caller's requirements.txt under target/.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
target=$(realpath -m "${CARGO_TARGET_DIR:-$here/../../target}")
venv=$target/$(basename "$here")
export PYTHONDONTWRITEBYTECODE=1

if ! cmp -s "$here/requirements.txt" "$venv/requirements.txt"; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$here/requirements.txt"
    cp "$here/requirements.txt" "$venv/"
fi

lint() {
    cd "$here"
    "$venv/bin/ruff" format --check --no-cache --quiet
    "$venv/bin/ruff" check --no-cache --quiet
    "$venv/bin/mypy" --cache-dir "$venv/mypy"
}

lint_and_test() {
    lint
    no_proxy=127.0.0.1 SLURMYARD=$target/debug/slurmyard "$venv/bin/python" -m unittest
}
