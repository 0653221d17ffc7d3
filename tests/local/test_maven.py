import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.local import maven
from tests.support.rig import run_cli


@pytest.fixture
def bare_machine(tmp_path):
    """Variables for a machine with an empty cache, and only what `bin` holds on its path."""
    (tmp_path / "bin").mkdir()
    return {"PATH": str(tmp_path / "bin"), "JAVA_HOME": "", "XDG_CACHE_HOME": str(tmp_path)}


def test_without_java_it_says_what_to_install(bare_machine):
    result = run_cli("broker", env=bare_machine)
    assert result.status == 1
    for words in ("needs Java 17 or later, and none was found", "apt install", "--broker"):
        assert words in result.err


@pytest.mark.parametrize(
    ("says", "message"),
    [
        ('java version "1.8.0_402"', "is Java 8"),
        ('openjdk version "11.0.22" 2024-01-16', "is Java 11"),
        ("Unable to locate a Java Runtime.", "does not run"),
    ],
)
def test_an_unfit_java_is_named(bare_machine, tmp_path, says, message):
    java = tmp_path / "bin" / "java"
    java.write_text(f"#!/bin/sh\necho '{says}' >&2\n")
    java.chmod(0o755)
    result = run_cli("broker", env=bare_machine)
    assert result.status == 1
    assert f"{java} {message}" in result.err


def test_without_maven_it_says_what_to_install(bare_machine, tmp_path):
    (tmp_path / "bin" / "java").symlink_to(shutil.which("java"))
    result = run_cli("broker", env=bare_machine)
    assert result.status == 1
    for words in ("`mvn` was not found", "apt install", "--broker"):
        assert words in result.err


def test_callers_at_the_same_time_share_one_fetch(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def fetch(_):
        folder = maven.fetch("A logger", ["org.slf4j:slf4j-simple:1.7.36"], "", dependencies=False)
        return sorted(file.name for file in folder.iterdir())

    with ThreadPoolExecutor() as pool:
        found = list(pool.map(fetch, range(3)))
    assert found == 3 * [["slf4j-simple-1.7.36.jar"]]
    assert capsys.readouterr().err.count("Fetching A logger, once") == 1


def test_a_failed_fetch_says_why_and_is_not_taken_for_a_whole_one(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(ProvenanceError, match=r"(?s)could not fetch It.*Or not.*POM"):
        maven.fetch("It", ["org.slf4j:slf4j-simple:"], "Or not.")
    assert {left.suffix for left in maven.cache_folder().iterdir()} == {".lock", ".partial"}
