from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def data_path():
    """The path of a public data set that is kept beside the checkout, not in it."""

    def find(name, folder="data"):
        if not (SHARED / folder / name).exists():
            pytest.skip(f"{name} is not beside the checkout")
        return SHARED / folder / name

    return find


@pytest.fixture(scope="session")
def data(data_path):
    return lambda name, folder="data": pd.read_csv(data_path(name, folder))
