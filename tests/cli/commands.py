"""Running the commands as a user does."""

import json

import pandas as pd
from click.testing import CliRunner

from pmbandit.cli import main


def run(*arguments, text=None, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), text, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def records(*arguments, text=None):
    return pd.DataFrame(json.loads(run(*arguments, "--format", "json", text=text).stdout))
