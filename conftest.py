"""Keeps the tests and the doctests from opening windows."""

import os

os.environ["MPLBACKEND"] = "Agg"
