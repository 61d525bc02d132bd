import pytest

from pmbandit.cli import reading
from pmbandit.cli.request import Request


@pytest.fixture
def read(tmp_path):
    def results(*contents, **options):
        paths = [tmp_path / f"{at}.csv" for at in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reading.read_results(Request(tuple(map(str, paths)), **options))

    return results
