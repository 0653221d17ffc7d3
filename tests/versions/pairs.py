"""The older versions that are run: each Faust with an aiokafka and a mode-streaming."""

from pathlib import Path

from tests.support.environments import environment

# Between them they have every minor version of the three that is supported.
PAIRS = {
    "0.11.3": ("faust-streaming==0.11.3", "aiokafka==0.10.0", "mode-streaming==0.4.1"),
    "0.11.3-late": ("faust-streaming==0.11.3", "aiokafka==0.12.0", "mode-streaming==0.7.1"),
    "0.12.1": ("faust-streaming==0.12.1", "aiokafka==0.13.0", "mode-streaming==0.5.4"),
    "0.13.0": ("faust-streaming==0.13.0", "aiokafka==0.11.0", "mode-streaming==0.4.1"),
    "0.13.2": ("faust-streaming==0.13.2", "aiokafka==0.14.0", "mode-streaming==0.6.0"),
    "0.15.3-early": ("faust-streaming==0.15.3", "aiokafka==0.11.0", "mode-streaming==0.6.0"),
}
# What older Faust needs, and constraints.txt lacks or has too new.
BESIDES = ("click==8.1.8", "croniter==2.0.7", "opentracing==2.4.0")


def python_with(*pins: str) -> Path:
    """An interpreter that has these versions, and all else as this one has it."""
    return environment("faust", (*pins, *BESIDES), layer=True)
