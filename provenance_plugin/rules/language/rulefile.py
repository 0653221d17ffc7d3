"""The rule file: TOML, for an app whose code must not change."""

import re
import tomllib
from typing import Any

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats.text import decode, pasting_hint
from provenance_plugin.rules.language.rule import Rule, rule_from_text
from provenance_plugin.rules.language.tokens import RuleError, pointing

RULE_FILE_VERSION = 1
MAX_RULE_FILE = 1_000_000

_REQUIRED = ("agent", "topic", "select")
_OPTIONAL = ("when", "output")


def parse_rule_file(data: bytes, name: str) -> list[Rule]:
    """Agents stand as the file names them, which may be without their module."""
    if len(data) > MAX_RULE_FILE:
        raise RuleError(f"{name} is larger than {MAX_RULE_FILE:,} bytes. Is it a rule file?")
    document = _toml(_decoded(data, name), name)
    _check_keys(document, ("version",), ("rule",), name)
    if type(document["version"]) is not int or document["version"] != RULE_FILE_VERSION:
        raise RuleError(
            f"{name} has version {quoted(document['version'])}, and this release reads "
            f"version = {RULE_FILE_VERSION}. Write that, without quotes, or upgrade "
            "faust-provenance."
        )
    entries = document.get("rule", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise RuleError(f"{name}: begin each rule with [[rule]], in double brackets.")
    return [_rule(entry, f"{name}, rule {number}") for number, entry in enumerate(entries, 1)]


def _decoded(data: bytes, name: str) -> str:
    try:
        # A wrong guess at a code page could change a string in a predicate.
        return decode(data, name, unicode_only=True)
    except ProvenanceError as error:
        raise RuleError(str(error)) from None


def _toml(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise RuleError(f"{name} is nested too deeply. A rule file is a flat list.") from None
    except ValueError as error:
        message = f"{name} is not valid TOML: {error}."
        if spot := re.search(r"at line (\d+), column (\d+)", str(error)):
            line = text.split("\n")[int(spot[1]) - 1]
            raise pointing(line, int(spot[2]) - 1, message + pasting_hint(line)) from None
        raise RuleError(message) from None


def _check_keys(
    table: dict[str, Any], required: tuple[str, ...], optional: tuple[str, ...], place: str
) -> None:
    for key in table:
        if key not in required + optional:
            hint = choices(key.lower(), required + optional)
            raise RuleError(f"{place} has the unknown key {quoted(key)}. {hint}")
    for key in required:
        if key not in table:
            example = RULE_FILE_VERSION if key == "version" else '"..."'
            raise RuleError(f"{place} has no {key}. Add a line: {key} = {example}")


def _rule(entry: dict[str, Any], place: str) -> Rule:
    _check_keys(entry, _REQUIRED, _OPTIONAL, place)
    for key, value in entry.items():
        if not isinstance(value, str):
            raise RuleError(f"{place}: {key} is {quoted(value)}. Give text in quotes.")
    try:
        return rule_from_text(
            entry["agent"], entry["topic"], entry["select"], entry.get("when"), entry.get("output")
        )
    except RuleError as error:
        raise RuleError(f"{place}: {error}") from None
