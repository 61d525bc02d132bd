#!/bin/sh
# Installs the package into a clean environment outside the checkout, then runs the demo and the
# README's first example there. Usage: check-install.sh PYTHON wheel|git
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$1" -m venv "$scratch/env"
if [ "$2" = wheel ]; then
    "$1" -m build --wheel --outdir "$scratch" "$checkout" >/dev/null
    source=$(ls "$scratch"/*.whl)
else
    source="git+file://$checkout"
fi
cd "$scratch"
env/bin/python -m pip install --quiet "$source"
env/bin/pmbandit demo
awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' "$checkout/README.md" >example.py
test -s example.py
env/bin/python example.py
