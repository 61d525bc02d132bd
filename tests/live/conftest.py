"""Every test that takes ``url`` runs on SQLite, and on the server of PMBANDIT_TEST_POSTGRES."""

import os
import secrets

import pytest
import sqlalchemy as sa

import pmbandit as pmb
from tests.live.support import sql


@pytest.fixture
def server():
    """The URL of a new schema on the PostgreSQL server."""
    if not (base := os.environ.get("PMBANDIT_TEST_POSTGRES")):
        pytest.skip("PMBANDIT_TEST_POSTGRES names no server; see scripts/postgres.sh")
    schema = f"test_{secrets.token_hex(8)}"
    sql(base, f"CREATE SCHEMA {schema}")
    own = sa.make_url(base).update_query_dict({"options": f"-csearch_path={schema}"})
    yield own.render_as_string(hide_password=False)
    sql(base, f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    is_file = request.param == "sqlite"
    return str(tmp_path / "test 50%?.db") if is_file else request.getfixturevalue("server")


@pytest.fixture
def create(url):
    """Makes an experiment whose fits are in closed form, unless it is told otherwise."""

    def create(arms=("a", "b", "c"), **options):
        quick = {"model": pmb.models.bernoulli, "period": None, "seed": 1}
        return pmb.Experiment.create(url, arms, **quick | options)

    return create
