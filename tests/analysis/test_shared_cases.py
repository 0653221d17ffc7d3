"""`check` on the small apps in ../shared/cases/check, whose first lines give the right verdicts."""

import json
import os
import subprocess
import sys

import pytest

from provenance_plugin.cli.main import main
from tests.support.data import CHECKOUT

FOLDER = CHECKOUT.parent / "shared" / "cases" / "check"
SETTINGS = {"FAUST_PROVENANCE_BROKER": "127.0.0.1:1", "REDIS_URL": "redis://127.0.0.1:1"}
# For each agent: its outcome, and then its calls, its sinks and what it trusts.
VERDICTS = {
    "copy_of_cell": {"add": "superset"},
    "dataframe_state": {"lookup": "exact", "grow": "superset pandas.concat"},
    "dead_code": {"change": "superset"},
    "dict_in_table": {"last_three": "superset"},
    "django_orm_read": {
        "through_decorator": "exact sqlite",
        "directly": "exact sqlite",
        "through_shortcut": "exact sqlite",
    },
    "django_settings": {"over": "exact django.conf.settings"},
    "executor_flush": {"collect": "exact waiting", "every_half_minute": "partial"},
    "frozen_model": {"score": "exact sklearn.linear_model._base.LinearRegression"},
    # Only a worker can see psutil open a file: test_unexpected_io.py.
    "innocent_reader": {"with_load": "exact psutil.cpu_percent", "with_file": "partial"},
    "log_only_state": {"progress": "exact", "careful": "exact", "chatty": "exact"},
    "shared_tally": {"last_two": "superset"},
    "unguarded_main": {"copy": "exact"},
    "value_builder": {"line": "exact influxdb_client.client.write.point.Point"},
    "write_only_client": {"mirror": "exact redis", "notify": "exact http"},
}

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="../shared is not beside this checkout")


@pytest.mark.parametrize("case", VERDICTS)
def test_verdict(case, monkeypatch, capsys, write_app):
    monkeypatch.chdir(FOLDER)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, text in SETTINGS.items():
        monkeypatch.setenv(name, text)
    words = ["check", "-A", case, "--json"]
    if case.startswith("django"):  # whose settings are the whole process's
        command = [sys.executable, "-B", "-m", "provenance_plugin", *words]
        printed = subprocess.check_output(command, env=os.environ)
    else:
        assert main(words) == 0
        del sys.modules[case]
        printed = capsys.readouterr().out
    assert {
        pe["name"].removeprefix(f"{case}."): " ".join(
            [pe["outcome"], *(x["name"] for x in pe["calls"] + pe["sinks"] + pe["pure_calls"])]
        )
        for pe in json.loads(printed)["pes"]
    } == VERDICTS[case]
