"""What the product names of Faust and aiokafka is there, even where no short test goes."""

import importlib
import pkgutil
import re
from pathlib import Path

from aiokafka import errors

import provenance_plugin


def test_every_module_imports_and_each_kafka_error_exists():
    named = set()
    for found in pkgutil.walk_packages(provenance_plugin.__path__, "provenance_plugin."):
        if not found.name.endswith("__main__"):
            module = importlib.import_module(found.name)
            if vars(module).get("errors") is errors:
                named.update(re.findall(r"\berrors\.([A-Z]\w+)", Path(module.__file__).read_text()))
    assert named
    assert named - vars(errors).keys() == set()
