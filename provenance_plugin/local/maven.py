"""Finds Java, and fetches Java programs by their Maven coordinates, once, into the user's cache."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.local.process import Child

OLDEST_JAVA = 17
# For short lives on a small machine: one compiler tier, one collector thread, no files in /tmp.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")

_GIVE_UP_SECONDS = 1800
_EXCLUDE_ALL = (
    "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>"
)
_INSTALL = (
    "On Debian or Ubuntu: sudo apt install openjdk-17-jre-headless maven. "
    "On macOS: brew install openjdk maven."
)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "faust-provenance"


def find_java(name: str, alternative: str) -> str:
    """The path of a recent enough `java`. `alternative` says how to do without the program."""
    home = os.environ.get("JAVA_HOME")
    candidates = [shutil.which("java", path=f"{home}/bin") if home else None, shutil.which("java")]
    found = "none was found"
    for java in filter(None, candidates):
        version = _java_version(java)
        if version is None:
            found = f"{java} does not run"
        elif version < OLDEST_JAVA:
            found = f"{java} is Java {version}"
        else:
            return java
    raise ProvenanceError(
        f"{name} needs Java {OLDEST_JAVA} or later, and {found}. {_INSTALL} {alternative}"
    )


def _java_version(java: str) -> int | None:
    try:
        shown = subprocess.run(
            [java, "-version"], capture_output=True, text=True, errors="replace", timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    # Java 8 calls itself 1.8.
    match = re.search(r'version "(?:1\.)?(\d+)', shown.stderr)
    return int(match[1]) if match else None


def fetch(
    name: str, coordinates: Sequence[str], alternative: str, *, dependencies: bool = True
) -> Path:
    """The folder that holds these artifacts, each `group:artifact:version[:type[:classifier]]`.

    The folder appears whole or not at all, so an interrupted fetch is simply done again.
    """
    digest = hashlib.sha256(repr((list(coordinates), dependencies)).encode()).hexdigest()[:8]
    folder = cache_folder() / "-".join([*coordinates[0].split(":")[1:3], digest])
    if folder.is_dir():
        return folder
    maven = shutil.which("mvn")
    if maven is None:
        raise ProvenanceError(
            f"{name} is fetched with Maven, and `mvn` was not found. {_INSTALL} {alternative}"
        )
    work = folder.with_name(f"{folder.name}.partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f"{folder.name}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                _say(f"Waiting for another process that is fetching {name}.\n")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                _say(f"Fetching {name}, once, into {folder.parent}\n")
                shutil.rmtree(work, ignore_errors=True)
                work.mkdir()
                (work / "pom.xml").write_text(_pom(coordinates, dependencies))
                _run_maven(maven, work, name, alternative)
                (work / "files").rename(folder)
                shutil.rmtree(work)
    except OSError as error:
        raise ProvenanceError(
            f"Cannot store {name} in {folder.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a writable folder with room."
        ) from error
    return folder


def _pom(coordinates: Sequence[str], dependencies: bool) -> str:
    tags = ("groupId", "artifactId", "version", "type", "classifier")
    # Maven's own -DexcludeTransitive would still resolve the whole tree.
    exclusions = "" if dependencies else _EXCLUDE_ALL
    artifacts = (
        "".join(f"<{tag}>{part}</{tag}>" for tag, part in zip(tags, one.split(":"), strict=False))
        for one in coordinates
    )
    return (
        "<project><modelVersion>4.0.0</modelVersion>"
        "<groupId>local</groupId><artifactId>fetch</artifactId><version>1</version><dependencies>"
        + "".join(f"<dependency>{artifact}{exclusions}</dependency>" for artifact in artifacts)
        + "</dependencies></project>"
    )


def _run_maven(maven: str, work: Path, name: str, alternative: str) -> None:
    command = [
        maven,
        "--batch-mode",
        "--update-snapshots",  # or Maven remembers a failed download for a day
        "dependency:copy-dependencies",
        "-DoutputDirectory=files",
        "-DincludeScope=runtime",
    ]
    started = time.monotonic()
    on_terminal = sys.stderr.isatty()
    with Child("Maven", command, work / "maven.log", cwd=work) as child:
        while (status := child.wait(0.5 if on_terminal else 5)) is None:
            seconds = time.monotonic() - started
            if seconds > _GIVE_UP_SECONDS:
                break
            line = f"  {child.output().count('Downloaded from')} files, {seconds:.0f} s"
            _say(f"{line}\r" if on_terminal else f"{line}\n")
    if status != 0:
        errors = re.findall(r"^\[ERROR\] (\S.*)", child.output(), re.MULTILINE)
        raise ProvenanceError(
            f"Maven could not fetch {name}. Check the network, and any proxy or mirror in "
            f"~/.m2/settings.xml. {alternative} Maven said:\n"
            + (f"    {errors[0][:600]}" if errors else child.tail())
        )
    megabytes = sum(file.stat().st_size for file in (work / "files").iterdir()) / 1e6
    _say(f"  done: {megabytes:.0f} MB in {time.monotonic() - started:.0f} s\n")


def _say(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
