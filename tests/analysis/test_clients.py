"""What decides whether a client is a gap, beyond the app's text. cases_calls.txt has the rest."""

import json
import subprocess
import sys

import pytest

from provenance_plugin.analysis import describe
from provenance_plugin.calls import builtin

MAIN = "@app.agent(source)\nasync def main(stream):\n    async for v in stream:\n        "
REDIS = "import redis\ncache = redis.Redis(port=1)\n"


def names(things):
    return [thing.name for thing in things]


@pytest.mark.parametrize("use", ["yield cache.get(v)", "cache.set(v, 1)"])
def test_with_calls_off_a_client_is_a_gap_and_the_code_is_the_same(write_app, monkeypatch, use):
    app = write_app(f"{REDIS}{MAIN}{use}").app
    [traced] = describe(app)
    monkeypatch.setenv("FAUST_PROVENANCE_CALLS", "off")
    [pe] = describe(app)
    assert (names(pe.opaque), traced.opaque) == (["cache"], ())
    assert "FAUST_PROVENANCE_CALLS is off" in pe.opaque[0].reason
    assert (pe.calls, pe.code) == (traced.calls, traced.code)
    assert [(site.name, site.file, site.line) for site in pe.calls] == [("redis", "sample.py", 12)]


@pytest.mark.parametrize(
    ("use", "gaps", "sinks"),
    [("yield cache.get(v)", ["cache"], []), ("cache.set(v, 1)", [], ["cache"])],
)
def test_a_library_whose_adapter_does_not_fit_has_none(write_app, monkeypatch, use, gaps, sinks):
    app = write_app(f"{REDIS}{MAIN}{use}").app
    monkeypatch.setattr(builtin, "UNHOOKED", {"redis"})
    [pe] = describe(app)
    assert (names(pe.opaque), names(pe.sinks), pe.is_fully_listed) == (gaps, sinks, False)


VENDOR = """
import socket
class Search:
    def find(self, text):
        return socket.socket().recv(1)
    def count(self):
        return socket.socket().recv(1)
def fetch(text):
    return socket.socket().recv(1)
"""
ADAPTER = """
import vendor
from provenance_plugin.calls import Adapter, Request
adapter = Adapter("search", "vendor")
adapter.traces(vendor.Search, "find")(lambda client, text: Request(reads=["index"]))
adapter.traces(vendor, "fetch")(lambda text: Request(reads=["index"]))
search = vendor.Search()
"""


@pytest.mark.parametrize(
    ("use", "gaps"),
    [
        ("search.find(v)", []),
        ("vendor.Search().find(v)", []),
        ("vendor.fetch(v)", []),
        ("search.count()", ["search"]),
        ("search[v]", ["search"]),
        ("list(search)", ["search"]),
    ],
)
def test_a_users_adapter_lifts_the_gap_of_what_it_traces(write_app, use, gaps):
    [pe] = describe(write_app(f"{ADAPTER}{MAIN}yield {use}", "site-packages", vendor=VENDOR).app)
    assert (names(pe.opaque), names(pe.calls)) == (gaps, ["search"])


def test_a_declared_constant_changes_neither_the_digest_nor_the_calls(write_app):
    sample = write_app(f"""{REDIS}
class Rates:
    base = "EUR"
    def of(self, currency):
        return cache.get(self.base + currency)
rates, memo, db = Rates(), {{"a": 1}}, shelve.Shelf({{}})
{MAIN}memo[v] = rates.of(v) + db[v]""")
    [plain] = describe(sample.app)
    [declared] = describe(sample.app, [sample.rates, sample.memo, sample.db])
    assert (names(plain.variables + plain.opaque), names(plain.calls)) == (
        ["memo", "db"],
        ["redis"],
    )
    assert declared.variables == declared.opaque == ()
    assert (declared.code, declared.calls) == (plain.code, plain.calls)


DJANGO = """
import django, faust
from django.conf import settings
from django.core.cache import cache
from django.db import connection, models, transaction
app = faust.App("shop", broker="kafka://127.0.0.1:1")
settings.configure(
    DATABASES={{"default": {{"ENGINE": "django.db.backends.sqlite3"}}, {other}}},
    CACHES={{"default": {{"BACKEND": "django.core.cache.backends.{cache}"}}}},
    INSTALLED_APPS=["django.contrib.contenttypes"],
)
django.setup()
from django.contrib.contenttypes.models import ContentType
SEEN = []
class Open(models.Manager):
    def noted(self):
        SEEN.append(1)
        return self.all()
class Shop(models.Model):
    town = models.TextField()
    objects = Open()
    class Meta:
        app_label = "shop"
    def note(self):
        SEEN.append(self.town)
SHOPS = Shop.objects.all()
"""
USES = {
    "query": "[shop.town for shop in Shop.objects.filter(models.Q(town=v)).order_by('id')]",
    "save": "Shop(town=v).save()",
    "sql": "transaction.atomic(), connection.cursor().execute(v)",
    "library_model": "ContentType.objects.get(pk=v)",
    "model_method": "Shop.objects.get(pk=v).note()",
    "manager_method": "list(Shop.objects.noted())",
    "kept_query": "len(SHOPS)",
    "cached": "cache.get(v)",
    "plain": "v",
}


def check_django(tmp_path, **settings):
    agents = (f"{MAIN.replace('main', name)}yield {use}\n" for name, use in USES.items())
    text = DJANGO.format(**settings) + "".join(agents).replace("(source)", "()")
    (tmp_path / "shop.py").write_text(text)
    command = [sys.executable, "-m", "provenance_plugin", "check", "-A", "shop", "--json"]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path))
    return {
        pe["name"].removeprefix("shop."): " ".join(
            [pe["outcome"], *(thing["name"] for thing in pe["calls"] + pe["variables"])]
        )
        for pe in report["pes"]
    }


def test_django_is_seen_through_its_drivers(tmp_path):
    assert check_django(tmp_path, other="", cache="redis.RedisCache") == {
        **dict.fromkeys(("query", "save", "sql", "library_model"), "exact sqlite"),
        **dict.fromkeys(("model_method", "manager_method"), "superset sqlite SEEN"),
        "kept_query": "superset sqlite SHOPS",
        "cached": "exact redis",
        "plain": "exact",
    }


def test_django_keeps_its_gap_on_mysql_and_on_a_cache_in_memory(tmp_path):
    mysql = '"legacy": {"ENGINE": "django.db.backends.mysql"}'
    verdicts = check_django(tmp_path, other=mysql, cache="locmem.LocMemCache")
    assert verdicts.pop("plain") == "exact"
    assert {verdict.split()[0] for verdict in verdicts.values()} == {"partial"}
