"""An answer as W3C PROV-JSON.

Records, cells and the targets of calls are entities, steps are activities, and each PE is a
software agent.
"""

import json
from collections import defaultdict
from typing import Any
from urllib.parse import quote

from provenance_plugin.formats.answer import Answer, entry_ranges
from provenance_plugin.render.doubt import DoubtfulRecords
from provenance_plugin.render.text import json_text, named_at
from provenance_plugin.render.wording import entries_of, findings, spans_text

NAMESPACE = "urn:faust-provenance:1:"

_TYPES = {
    "records": "Record",
    "channel": "Handoff",
    "table": "Cell",
    "variables": "Variable",
    "external": "Target",
}
_CALL_ATTRIBUTES = (
    "system",
    "operation",
    "target",
    "agent",
    "app",
    "count",
    "withheld",
    "doubtful",
)
_ATTRIBUTES = (
    "topic",
    "partition",
    "app",
    "table",
    "system",
    "run",
    "count",
    "repeated",
    "truncated",
    "lost",
)


def to_prov_json(answer: Answer) -> str:
    document = _Document(DoubtfulRecords(answer))
    names = {node["id"]: document.add_node(node) for node in answer["nodes"]}
    steps = {node["id"] for node in answer["nodes"] if node["kind"] == "steps"}
    for edge in answer["edges"]:
        cause, effect, basis = names[edge["from"]], names[edge["to"]], {"fp:basis": edge["basis"]}
        if edge["to"] in steps:
            document.relate("used", basis, activity=effect, entity=cause)
        else:
            document.relate("wasGeneratedBy", basis, entity=effect, activity=cause)
    roots = [names[root] for root in answer["roots"]]
    exact = {"fp:exact": answer["exact"]}
    ends = [end for entry in entries_of(answer) for end in document.add_entry(entry)]
    ends += [document.add_calls(*each) for each in enumerate(answer.get("external") or ())]
    for end in ends:
        for root in roots:
            cause, effect = (root, end) if "derived" in answer else (end, root)
            if root in document.sections.get("activity", ()):  # only entities are derived
                document.relate("wasInfluencedBy", exact, influencee=effect, influencer=cause)
            elif cause != effect:
                document.relate("wasDerivedFrom", exact, generatedEntity=effect, usedEntity=cause)
    verdict, *caveats = findings(answer, most=None)
    document.sections["entity"]["fp:answer"] = {
        "prov:type": _qualified("fp:Answer"),
        "prov:label": verdict,
        "fp:status": answer["status"],
        **exact,
        **({"fp:about": [_qualified(root) for root in roots]} if roots else {}),
        **({"fp:caveat": caveats} if caveats else {}),
    }
    return json.dumps({"prefix": {"fp": NAMESPACE}, **document.sections}, indent=2)


class _Document:
    def __init__(self, doubtful: DoubtfulRecords) -> None:
        self._doubtful = doubtful
        self.sections: dict[str, dict[str, Any]] = defaultdict(dict)
        self._singles: dict[tuple[str, int], dict[int, str]] = defaultdict(dict)

    def relate(self, relation: str, attributes: dict[str, Any], **ends: str) -> None:
        section = self.sections[relation]
        formal = {f"prov:{role}": name for role, name in ends.items()}
        section[f"_:{relation}{len(section)}"] = {**formal, **attributes}

    def add_node(self, node: dict[str, Any]) -> str:
        attributes = {f"fp:{field}": node[field] for field in _ATTRIBUTES if field in node}
        if node["kind"] == "steps":
            name, agent = _name(node["id"]), _name(f"agent/{node['app']}/{node['pe']}")
            self.sections["activity"][name] = {"prov:label": node["pe"], **attributes}
            self.sections["agent"][agent] = {
                "prov:type": _qualified("prov:SoftwareAgent"),
                "prov:label": node["pe"],
            }
            self.relate("wasAssociatedWith", {}, activity=name, agent=agent)
            return name
        kind = "prov:Collection" if node["count"] > 1 else f"fp:{_TYPES[node['kind']]}"
        if "ranges" in node:
            name = self._describe_records(node, attributes)
        elif node["kind"] == "external":
            name = _name(node["id"])
            attributes |= {"prov:label": node["system"]}
            attributes |= {"fp:target": node["targets"]} if node["targets"] else {}
        elif node.get("variables"):
            name = _name(node["id"])
            attributes |= {"prov:label": ", ".join(map(named_at, node["variables"]))}
        else:
            name = _name(node["id"])
            attributes |= {"prov:label": node["table"]}
            attributes |= {"fp:key": node["keys"]} if node["keys"] else {}
        self.sections["entity"][name] = {"prov:type": _qualified(kind), **attributes}
        return name

    def add_entry(self, entry: dict[str, Any]) -> list[str]:
        """The entities of an entry: its records if the graph has each, or else one collection."""
        topic, partition, ranges = entry["topic"], entry["partition"], entry_ranges(entry)
        singles = self._singles[topic, partition]
        offsets = [range(first, last + 1) for first, last in ranges]
        if all(offset in singles for span in offsets for offset in span):
            return [singles[offset] for span in offsets for offset in span]
        name = _name(f"set/{topic}/{partition}/{ranges[0][0]}")
        self.sections["entity"][name] = {
            "prov:type": _qualified("prov:Collection"),
            "fp:topic": topic,
            "fp:partition": partition,
            "fp:count": sum(map(len, offsets)),
            "fp:offsets": spans_text(ranges),
            **_parts(entry),
            **self._doubt(entry, ranges),
        }
        return [name]

    def add_calls(self, number: int, calls: dict[str, Any]) -> str:
        """An entry of `external`, which is whole where the graph names only a few targets."""
        name = _name(f"calls/{number}")
        self.sections["entity"][name] = {
            "prov:type": _qualified("fp:Calls"),
            **{f"fp:{n}": calls[n] for n in _CALL_ATTRIBUTES if calls.get(n) is not None},
        }
        return name

    def _describe_records(self, node: dict[str, Any], attributes: dict[str, Any]) -> str:
        place, offsets = f"{node['topic']}:{node['partition']}", spans_text(node["ranges"])
        attributes |= {"prov:label": place, "fp:offsets": offsets, **_parts(node)}
        attributes |= self._doubt(node, node["ranges"])
        if node["count"] > 1:
            return _name(f"records/{node['id']}")
        # What follows a space tells apart the same address on a topic that was made again.
        name = _name(f"record/{place}:{offsets}{''.join(node['id'].partition(' ')[1:])}")
        self._singles[node["topic"], node["partition"]][int(offsets)] = name
        attributes["prov:label"] = f"{place}:{offsets}"
        for record in node.get("records", ()):
            if not record.get("withheld"):
                attributes["fp:key"] = json_text(record["key"])
                attributes["prov:value"] = json_text(record["value"])
        return name

    def _doubt(self, place: dict[str, Any], ranges: list[list[int]]) -> dict[str, str]:
        found = self._doubtful.among(place, ranges)
        return {"fp:doubtful": spans_text(found)} if found else {}


def _parts(records: dict[str, Any]) -> dict[str, str]:
    return {f"fp:{n}": json_text(records[n]) for n in ("elements", "fields") if records.get(n)}


def _name(text: str) -> str:
    return "fp:" + quote(text.replace(":", "/"), errors="backslashreplace")


def _qualified(name: str) -> dict[str, str]:
    return {"$": name, "type": "xsd:QName"}
