#!/bin/sh
# Prints the path of a Python 3.12 or later that can make a virtual environment.

suits() {
    "$1" -c 'import ensurepip, sys; assert sys.version_info >= (3, 12); print(sys.executable)' \
        2>/dev/null
}

if [ -n "$PYTHON" ]; then
    suits "$PYTHON" && exit
    echo "$PYTHON is not a Python 3.12 or later with the venv module." >&2
    exit 1
fi
for python in python3 python3.12 python3.13 python3.14 python \
    "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*/bin/python; do
    suits "$python" && exit
done
cat >&2 <<'END'
pmbandit needs Python 3.12 or later with the venv module, and none was found. Install one with
`apt install python3.12-venv`, `brew install python`, `pyenv install 3.12` or from python.org,
or name yours: make PYTHON=/path/to/python
END
exit 1
