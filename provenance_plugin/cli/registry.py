"""`faust-provenance registry`: a local schema registry, until it is interrupted."""

import argparse
import contextlib
import json
import os
import tempfile
import time
from pathlib import Path

from provenance_plugin.cli import options
from provenance_plugin.local.process import signals_as_interrupts
from provenance_plugin.local.registry import VERSION, LocalRegistry
from provenance_plugin.settings import variable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=options.port, help="the loopback port (default: a free one)")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    with (
        contextlib.suppress(KeyboardInterrupt),
        signals_as_interrupts(),
        tempfile.TemporaryDirectory(prefix="faust-provenance-") as folder,
        LocalRegistry(Path(folder), port=args.port) as registry,
    ):
        as_json = json.dumps({"registry": registry.url, "pid": os.getpid()})
        print(as_json if args.json else _as_text(registry), flush=True)
        while True:
            registry.check()
            time.sleep(0.5)
    return 0


def _as_text(registry: LocalRegistry) -> str:
    return (
        f"Apicurio Registry {VERSION} is ready. Ctrl-C stops it, and it forgets its schemas. "
        f"In another terminal:\n\n    export {variable('REGISTRY')}={registry.url}\n"
    )
