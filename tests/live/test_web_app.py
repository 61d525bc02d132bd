"""The example application, with visitors who come back to other workers."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

import pmbandit as pmb

APP = Path(__file__).parents[2] / "examples" / "web_app.py"


@pytest.mark.slow
def test_visitors_keep_their_page_and_their_sign_ups_count(tmp_path):
    command = [sys.executable, APP, "--port", "0", "--workers", "2"]
    variables = os.environ | {"PMBANDIT_DATABASE": str(tmp_path / "signup.db")}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()

            def browser():
                opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())

                def get(data=None):
                    with opener.open(address, data, timeout=100) as response:
                        return response.read().decode()

                return get

            def visit(_):
                get = browser()
                (page,) = {get() for _ in range(4)}
                if "free" in page:
                    assert get(b"") == get(b"") == "Welcome!"
                return "free" in page

            with ThreadPoolExecutor(4) as pool:
                signed_up = sum(pool.map(visit, range(60)))
            assert "not in the test" in browser()(b"")
        finally:
            server.terminate()

    test = pmb.Experiment(tmp_path / "signup.db")
    assert test.refresh()["new"] > 0.9
    assert test.summary()[["pulls", "total"]].to_numpy().round().tolist() == [
        [60 - signed_up, 0],
        [signed_up, signed_up],
    ]
