"""Addresses, passwords, durability, and the versions of the schema."""

import shutil
import socket
import sqlite3
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

import pmbandit as pmb
from pmbandit.cli import main
from pmbandit.live import database, schema
from pmbandit.live.address import Address
from tests.live.support import contents, sql, transaction

FIXTURE = Path(__file__).parents[1] / "fixtures" / "schema1.db"
SECRET = "s3cr3t"


def test_a_missing_or_foreign_file_is_refused_and_left_alone(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"Experiment\.create"):
        pmb.Experiment(tmp_path / "none.db")
    with pytest.raises(FileNotFoundError, match="folder that exists"):
        pmb.Experiment.create(tmp_path / "none" / "x.db", 2, model="bernoulli", period=None)
    with pytest.raises(ValueError, match="must differ"):
        pmb.Experiment.create(tmp_path / "none.db", ["a", "a"])
    (text := tmp_path / "text.csv").write_text("arm,reward\n" * 100)
    with pytest.raises(ValueError, match="not a SQLite database"):
        pmb.Experiment.create(text, 2, model="bernoulli", period=None)
    assert text.read_text() == "arm,reward\n" * 100
    assert list(tmp_path.iterdir()) == [text]
    for url in (":memory:", "sqlite://", ""):
        with pytest.raises(ValueError, match="needs a file"):
            pmb.Experiment(url)


def assert_refused_in_silence(url, error):
    with pytest.raises(error) as caught:
        pmb.Experiment(url)
    assert caught.value.__cause__ is caught.value.__context__ is None
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    result = CliRunner().invoke(main, ["status", url])
    assert result.exit_code == 1
    assert SECRET not in result.output


@pytest.mark.parametrize(
    ("form", "error"),
    [
        ("postgresql://me:{0}@127.0.0.1:{1}/shop", ConnectionError),
        ("postgres://me@127.0.0.1:{1}/shop?password={0}", ConnectionError),
        ("postgresql://me:{0}@127.0.0.1:{1}/shop?sslmode={0}", OSError),
        ("postgresql://me:x@{0}@127.0.0.1:{1}/shop", ValueError),
        ("postgresql://me:x@{0}?y@127.0.0.1:{1}/shop", ValueError),
        ("postgresql://me@127.0.0.1:{1}/shop&password={0}", ValueError),
        ("postgresql://me:{0}/shop", ValueError),
        ("postgresql:/me:{0}@127.0.0.1:{1}/shop", ValueError),
        ("me:{0}@127.0.0.1:{1}/shop", ValueError),
        ("host=127.0.0.1 port={1} password={0}", ValueError),
        ("mysql://me:{0}@127.0.0.1:{1}/shop", ValueError),
    ],
)
def test_no_error_shows_a_password(form, error):
    with socket.socket() as deaf:  # It holds a port on which nothing listens.
        deaf.bind(("127.0.0.1", 0))
        assert_refused_in_silence(form.format(SECRET, deaf.getsockname()[1]), error)


def test_a_server_that_is_used_or_that_refuses_shows_no_password(server, tmp_path):
    url = sa.make_url(server)
    assert_refused_in_silence(url.set(password=SECRET).render_as_string(False), ConnectionError)
    test = pmb.Experiment.create(server, 2, model="bernoulli", period=None)
    test.report(page := tmp_path / "report.html")
    assert (
        url.password not in f"{test} {test.status()} {page.read_text('utf-8')} {contents(server)}"
    )


def test_commits_wait_for_the_disk_whatever_the_default(create, url):
    create()
    if url.startswith("postgresql"):
        address = Address(url + "%20-csynchronous_commit%3Doff")
        assert database.Database(address).run("SHOW synchronous_commit", {})[1] == [("on",)]
    else:
        assert database.Database(Address(url)).run("PRAGMA synchronous", {})[1] == [(2,)]
        assert sql(url, "PRAGMA journal_mode") == [("wal",)]


def test_a_lock_that_is_never_released_is_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.01)
    test = pmb.Experiment.create(path := tmp_path / "x.db", 2, model="bernoulli", period=None)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(TimeoutError, match="stays busy"):
            test.assign("x")
    assert test.log().empty


def test_of_several_that_create_one_name_one_succeeds(create):
    def attempt(name):
        try:
            return create(name=name).name
        except ValueError as error:
            return "taken" if "already has" in str(error) else error

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(attempt, "xxxy")) == ["taken", "taken", "x", "y"]


def test_a_newer_schema_is_refused(create, url):
    create()
    sql(url, "UPDATE pmbandit_schema SET version = 2")
    for call in (lambda: pmb.Experiment(url), lambda: create(name="new")):
        with pytest.raises(ValueError, match=r"version 2 .* upgrade pmbandit"):
            call()


def test_the_manual_names_every_column():
    page = (Path(__file__).parents[2] / "docs" / "database.md").read_text("utf-8")
    for table in schema.metadata.tables.values():
        section = page.split(f"### `{table.name}`")[1].split("\n#")[0]
        assert all(f"`{name}`" in section for name in table.c.keys()), table.name  # noqa: SIM118


@pytest.fixture
def first_schema(url, tmp_path):
    """The committed database, or its rows on the server."""
    if not url.startswith("postgresql"):
        return shutil.copy(FIXTURE, url)
    copy = shutil.copy(FIXTURE, tmp_path / "copy.db")
    with transaction(copy) as source, transaction(url) as target:
        schema.metadata.create_all(target)
        for table in schema.metadata.tables.values():
            target.execute(table.insert(), source.execute(table.select()).mappings().all())
        target.exec_driver_sql("SELECT setval('pmbandit_units_id_seq', 10000)")
    return url


def test_a_database_of_the_first_schema_still_works(first_schema, monkeypatch):
    test = pmb.Experiment(first_schema)
    log = test.log()
    assert len(log) == 121
    assert log["unit"].iloc[-1] == "nul\0"
    assert log["period"].unique().tolist() == ["2027-03-01", "2027-03-02"]
    assert test.assign(0).at.isoformat() == "2027-03-01T00:30:00+01:00"
    assert test.status().table["state"].tolist() == ["running", "running", "paused"]
    assert test.assign("new").arm != 3
    test.record(0, 0)
    test.refresh()
    assert test.summary()[["pulls", "total"]].sum().tolist() == [122, 29]

    # A later release may have other defaults than those with which the stored agent was fitted.
    monkeypatch.setattr(pmb.models, "linear", partial(pmb.models.linear, sigma=2.0))
    by_age = pmb.Experiment(first_schema, name="by age")
    decisions = by_age.assign(range(100, 140), context={"age": 60})
    assert decisions.groupby("arm")["propensity"].mean()["call"] == pytest.approx(0.95, abs=1e-3)
    by_age.refresh()
