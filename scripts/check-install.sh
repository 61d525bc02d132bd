#!/bin/sh
# Installs the package into a clean environment outside the checkout, then runs the demo, recommend
# and the README's first example there. Usage: check-install.sh PYTHON wheel|floors|git
set -eu
case ${2-} in
wheel | floors | git) ;;
*) echo "usage: $0 PYTHON wheel|floors|git" >&2 && exit 2 ;;
esac
unset PYTHONPATH # It could hide a file that the install lacks.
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
git)
    git -C "$checkout" diff --quiet HEAD || echo "Uncommitted changes are not installed." >&2
    # pip clones the copy, whose path has no characters that a URL would have to escape.
    git clone --quiet --bare "$checkout" "$scratch/pmbandit.git"
    source="git+file://$scratch/pmbandit.git@$(git -C "$checkout" rev-parse HEAD)"
    ;;
esac
cd "$scratch"
env/bin/python -m pip install --quiet --requirement pins.txt "$source"
env/bin/python -c 'import sys, pmbandit; assert pmbandit.__file__.startswith(sys.prefix)'
env/bin/pmbandit demo
test -s pmbandit-demo.png
printf 'variant,visitors,signups\nA,4000,200\nB,4100,250\n' >results.csv
env/bin/pmbandit recommend results.csv --rewards signups --trials visitors
env/bin/python -c 'import pmbandit as pmb; pmb.report(pmb.UCB(2), "report.html")' # its template
awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' "$checkout/README.md" >example.py
test -s example.py
env/bin/python example.py
