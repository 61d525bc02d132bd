"""Where a database is, and how to speak of it without its password."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, quote_plus

import sqlalchemy as sa

type AddressLike = str | os.PathLike[str] | sa.URL

_FORMS = "a path, sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
_MEANT_AS_URL = re.compile(r"://|password\s*=|^(postgres|sqlite)\S*:|^[^/\\]{2,}:.*@", re.I)
_POSTGRES = {"postgres", "postgresql"}


class Address:
    """A SQLite file, or a PostgreSQL server. ``str`` and ``repr`` never show a password."""

    def __init__(self, given: AddressLike) -> None:
        if not isinstance(given, str | os.PathLike | sa.URL):
            raise TypeError(f"the database must be {_FORMS}, not a {type(given).__name__}")
        is_url = isinstance(given, sa.URL) or _MEANT_AS_URL.search(os.fspath(given))
        url = _parsed(given) if is_url else sa.URL.create("sqlite", database=str(given))
        self.path: Path | None = None
        if url.get_backend_name() == "sqlite":
            if url.database in (None, "", ":memory:") or url.query:
                raise ValueError(
                    "an experiment on SQLite needs a file, without options: pass its path, "
                    "such as 'signup.db'"
                )
            # It must stay the same file if the process changes its folder.
            self.path = Path(str(url.database)).expanduser().absolute()
            self.url = sa.URL.create("sqlite", database=str(self.path))
        elif url.get_backend_name() in _POSTGRES:
            self.url = url.set(drivername="postgresql+psycopg")
        else:
            raise ValueError(f"only SQLite and PostgreSQL are supported: pass {_FORMS}")

    def __repr__(self) -> str:
        if self.path is not None:
            return str(self.path)
        url = self.url
        place = {name: url.query[name] for name in ("host", "port") if name in url.query}
        return str(sa.URL.create("postgresql", None, None, url.host, url.port, url.database, place))

    def without_passwords(self, text: str) -> str:
        """A driver's message, with any password of the URL starred out."""
        options = self.url.normalized_query.items()
        secrets = [x for name, values in options if "pass" in name.lower() for x in values]
        for secret in filter(None, [self.url.password, *secrets]):
            for spelling in (secret, quote(secret, safe=""), quote_plus(secret)):
                text = text.replace(spelling, "***")
        return text


def _parsed(given: AddressLike) -> sa.URL:
    """The parser's own errors quote the text, so they must not become the cause of ours."""
    url = given if isinstance(given, sa.URL) else None
    with suppress(sa.exc.ArgumentError, ValueError):
        url = url or sa.make_url(str(given))
    # A password that is misplaced, or the part after its bare @, would be shown as the host or the
    # database.
    has_bare_at = isinstance(given, str) and re.search(r"://[^:/]*:[^@]*@.*@", given)
    if url is None or has_bare_at or "password=" in f"{url.host} {url.database}".lower():
        raise ValueError(
            f"the database must be {_FORMS}, with an @ in the password written as %40. What was "
            "given is not shown, since it may hold a password"
        )
    return url
