"""A wheel, installed away from the checkout, runs the demo and leaves an app's Faust alone."""

import os
import platform
import re
import subprocess
import sys
import tomllib
import zipfile

import pytest

from provenance_plugin.faust_private import versions
from tests.deploy.tools import dockerfile
from tests.support import environments
from tests.support.data import CHECKOUT
from tests.support.processes import Family
from tests.versions.pairs import BESIDES, PAIRS


def run(*command, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def failure(*command, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode != 0
    return done.stdout + done.stderr


def runs_compiled(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    ask = "from provenance_plugin.capture import compiled, install; install.install()"
    ask += "; print(compiled.in_use())"
    return {"True\n": True, "False\n": False}[run(sys.executable, "-c", ask, cwd=folder).stdout]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, CHECKOUT)
    [wheel] = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Installs with the project's pins, but leaves it to pip which Faust and aiokafka to have."""
    free = ("faust-streaming=", "aiokafka=", "mode-streaming=", "click=", "croniter=")
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines(keepends=True)
    pins = tmp_path_factory.mktemp("pins") / "constraints.txt"
    pins.write_text("".join(line for line in lines if not line.startswith(free)))
    return lambda python, *names: environments.pip(
        python, "install", "--no-compile", "--constraint", pins, *names
    )


@pytest.mark.parametrize("pair", ["0.11.3", "0.13.2"])
def test_installing_leaves_an_older_faust_as_it_is(wheel, install, tmp_path, pair):
    python = environments.create(tmp_path / "venv")
    install(python, *PAIRS[pair], *BESIDES)
    before = set(environments.pip(python, "freeze").splitlines())
    install(python, wheel)
    assert set(PAIRS[pair]) < before < set(environments.pip(python, "freeze").splitlines())

    # Nor has it pkg_resources, without which an early mode-streaming reads no entry points.
    app = "import faust; print(faust.App('a', broker='kafka://127.0.0.1:1').provenance_service)"
    env = {**os.environ, "PYTHONPATH": "", "FAUST_PROVENANCE": "1"}
    assert "CaptureService" in run(python, "-c", app, env=env, cwd=tmp_path).stdout


def test_pip_allows_the_versions_that_capture_does():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    supported = {f"faust-streaming{versions.FAUST}", f"aiokafka{versions.AIOKAFKA}"}
    assert supported < set(project["dependencies"])


def test_the_wheel_carries_agents_and_schemas_inside_the_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {
        "provenance_plugin",
        "faust_provenance.pth",
    }
    bundled = [*CHECKOUT.glob("agents/**/*.py"), *CHECKOUT.glob("schemas/**/*.avsc")]
    assert {f"provenance_plugin/_bundled/{f.relative_to(CHECKOUT)}" for f in bundled} <= names


def test_the_hooks_are_compiled_only_where_there_is_a_compiler(wheel, tmp_path):
    build = (sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT)
    run(*build, env={**os.environ, "CC": "no-such-compiler"})
    [pure] = tmp_path.glob("*-py3-none-any.whl")
    assert runs_compiled(wheel, tmp_path / "compiled")
    assert not runs_compiled(pure, tmp_path / "pure")


def test_a_release_has_portable_wheels_with_the_hooks_or_none(tmp_path):
    dist = tmp_path / "dist"
    make = ["make", "-C", CHECKOUT, "wheels", f"BUILD={tmp_path}", f"DIST={dist}"]
    make += [f"PYTHON={sys.executable}", f"PYTHONS={sys.executable}"]
    assert "could not be compiled" in failure(*make, "CC=no-such-compiler")
    assert not dist.exists()

    run(*make)
    [wheel] = dist.iterdir()
    assert f"manylinux_2_17_{platform.machine()}" in wheel.name
    assert runs_compiled(wheel, tmp_path / "unpacked")
    [hooks] = (tmp_path / "unpacked").rglob("*.so")
    assert sys.base_prefix.encode() + b"/lib" not in hooks.read_bytes()


def test_the_images_build_fails_if_the_hooks_do_not_load(tmp_path):
    arguments = dict(word.split("=") for [word] in dockerfile("ARG"))
    env = {**os.environ, **arguments, "CFLAGS": "-O0 -DPyList_Append=NotInThisPython"}
    build = (sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT)
    assert re.search("could not be compiled: .*NotInThisPython", failure(*build, env=env))
    assert list(tmp_path.iterdir()) == []


def test_the_installed_demo_finds_the_faulty_reading_and_leaves_nothing(wheel, install, tmp_path):
    environment, empty = tmp_path / "venv", tmp_path / "empty"
    empty.mkdir()
    install(environments.create(environment), wheel)

    family = Family()
    env = {**os.environ, **family.env, "PYTHONPATH": "", "TMPDIR": str(empty)}
    out = run(environment / "bin" / "faust-provenance", "demo", env=env, cwd=empty).stdout

    assert family.alive() == []
    assert list(empty.iterdir()) == []
    # The synthetic fault is at 14:30 on the fifth day, and a day is 96 readings from each sensor.
    why, impact = out.split("$ faust-provenance ")[1:]
    assert why.startswith("why fluctuation:0:4 ")
    assert "Complete and exact: 288 source records on 3 topics" in why
    assert re.search(r"from it:\n  sensor-downstream:\S+ +2019-03-05 14:30 +2\d{3}", why)
    assert impact.startswith(f"impact sensor-downstream:0:{4 * 96 + 14 * 4 + 1}\n")
    assert "fluctuation:0:4" in impact
