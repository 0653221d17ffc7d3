"""The newest Python that is supported, with the compiled hooks built for it."""

from pathlib import Path

from tests.support.data import CHECKOUT
from tests.support.environments import environment, program

NAME = "python3.14"
ALL = (
    *(
        f"tests/{folder}"
        for folder in ("analysis", "calls", "capture", "faust_private", "formats", "index")
    ),
    *(f"tests/{folder}" for folder in ("replay", "rules", "simulator", "trace", "typed")),
)
# What depends most on the interpreter: syntax trees, bytecode, C, the event loop and the sandbox.
SHORT = (
    "tests/flow/test_cases.py",
    "tests/flow/test_generated.py::test_no_generated_agent_misses_a_cause",
    "tests/analysis/test_cases.py::test_case",
    "tests/capture/test_sites.py",
    "tests/capture/test_compiled.py::test_both_forms_journal_and_stamp_the_same",
    "tests/capture/test_compiled_parts.py",
    "tests/formats/test_samples.py",
    "tests/index/test_coverage.py",
    "tests/index/test_series.py",
    "tests/trace/test_fields.py",
    "tests/simulator/test_command.py",
    "tests/replay/test_whatif.py",
)
_FOR_SHORT = (
    f"{CHECKOUT}[avro,nojava]",
    *("pytest", "pytest-asyncio", "pytest-timeout", "prometheus-client"),
)


def newest_python(*, short: bool) -> Path:
    """Its hooks lie in the checkout beside those of other Pythons, under a name of their own."""
    base = program(NAME, "python=3.14.8", "It must have its headers.")
    packages = _FOR_SHORT if short else (f"{CHECKOUT}[dev]",)
    hooks = CHECKOUT / "provenance_plugin" / "capture" / "compiled"
    return environment(
        NAME,
        ("--no-compile", "--constraint", CHECKOUT / "constraints.txt", "--editable", *packages),
        base=base,
        built_from=[CHECKOUT / "pyproject.toml", *sorted(hooks.glob("*.[ch]"))],
    )
