import argparse

from provenance_plugin.cli import asking
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.render.replay import render_groups
from provenance_plugin.render.text import counted, printable
from provenance_plugin.render.topology import render_topology


def configure(parser: argparse.ArgumentParser) -> None:
    asking.add_connection(parser)
    parser.add_argument(
        "--openlineage",
        metavar="FILE_OR_URL",
        help="write it as OpenLineage events to a file, or post them to an HTTP endpoint",
    )


def run(args: argparse.Namespace) -> int:
    if args.openlineage is None:
        return asking.show(args, asking.ask(args, kind="topology"), _with_groups)
    from provenance_plugin.render import openlineage

    answer = asking.ask(args, kind="topology", history=True)
    if answer["error"] or not answer["apps"]:
        raise ProvenanceError(printable(answer["error"] or render_topology(answer)))
    events = openlineage.events_of(answer, Connection.to(args.broker).servers[0])
    openlineage.deliver(events, args.openlineage)
    return asking.show(args, answer, lambda _: f"Exported {counted(len(events), 'event')}.")


def _with_groups(answer: Answer) -> str:
    groups = [line for app in answer["apps"] for line in render_groups(app["declared"])]
    return "\n".join([render_topology(answer), *groups])
