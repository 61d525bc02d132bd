#!/bin/sh
# Installs the package into a clean environment outside the checkout, then runs the demo and the
# README's first example there. Usage: check-install.sh PYTHON wheel|floors|git
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$1" -m venv "$scratch/env"
touch "$scratch/pins.txt"
case $2 in
wheel)
    "$1" -m build --wheel --outdir "$scratch" "$checkout" >/dev/null
    source=$(ls "$scratch"/*.whl)
    ;;
floors)
    "$1" "$checkout/scripts/floors.py" >"$scratch/pins.txt"
    source=$checkout
    ;;
*) source="git+file://$checkout" ;;
esac
cd "$scratch"
env/bin/python -m pip install --quiet --requirement pins.txt "$source"
env/bin/pmbandit demo
env/bin/python -c 'import pmbandit as pmb; pmb.report(pmb.UCB(2), "report.html")' # its template
awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' "$checkout/README.md" >example.py
test -s example.py
env/bin/python example.py
