"""`faust-provenance broker`: a local Apache Kafka, until it is interrupted."""

import argparse
import contextlib
import json
import os
import tempfile
import time
from pathlib import Path

from provenance_plugin.cli import options
from provenance_plugin.local.kafka import VERSION, Kafka
from provenance_plugin.local.process import signals_as_interrupts
from provenance_plugin.settings import variable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=options.port, help="the loopback port (default: a free one)")
    parser.add_argument(
        "--data-dir",
        type=Path,
        metavar="FOLDER",
        help="keep the topics here (default: a temporary folder, removed at the end)",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        stack.enter_context(signals_as_interrupts())
        folder = args.data_dir or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="faust-provenance-"))
        )
        kafka = stack.enter_context(Kafka(folder, port=args.port))
        print(_as_json(kafka) if args.json else _as_text(kafka), flush=True)
        while True:
            kafka.check()
            time.sleep(0.5)
    return 0


def _as_json(kafka: Kafka) -> str:
    return json.dumps({"broker": kafka.address, "data_dir": str(kafka.folder), "pid": os.getpid()})


def _as_text(kafka: Kafka) -> str:
    return (
        f"Apache Kafka {VERSION} is ready at {kafka.address}. Ctrl-C stops it. "
        f"In another terminal:\n\n    export {variable('BROKER')}={kafka.address}\n"
    )
