import argparse
import asyncio
import gc
import logging
from pathlib import Path

from provenance_plugin.analysis.loading import load_app
from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.cli import options
from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.faust_private import versions
from provenance_plugin.formats.address import TOPIC_NAME
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.service.parts import Options
from provenance_plugin.service.serve import serve
from provenance_plugin.settings import Topics, text_setting


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_broker(parser)
    options.add_prefix(parser)
    options.add_app(parser, "an app whose code replay and mappings may run", required=False)
    parser.add_argument(
        "--data-dir",
        type=Path,
        default=text_setting("DATA_DIR", "provenance-data"),
        metavar="DIR",
        help="where the index is kept; it can be deleted at any time (default: provenance-data)",
    )
    parser.add_argument(
        "--archive",
        default=text_setting("ARCHIVE"),
        metavar="URL",
        help="an object store that keeps lineage beyond the journal: s3://bucket/prefix, "
        "gs://, az:// or file:///",
    )
    parser.add_argument(
        "--keep-evidence",
        default=text_setting("KEEP_EVIDENCE"),
        metavar="TOPICS",
        help="write an evidence file into the archive for each record of these topics",
    )
    parser.add_argument(
        "--values",
        default=text_setting("VALUES", "all"),
        metavar="TOPICS",
        help="whose keys and values answers may show: all, none, or names with commas and *",
    )
    parser.add_argument(
        "--chain",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a chain file that infer queries may use; repeat it for more",
    )
    parser.add_argument(
        "--web-port",
        type=options.port,
        default=text_setting("WEB_PORT") or None,
        metavar="PORT",
        help="the port of the web page, the probes and the metrics (default: any free one)",
    )
    parser.add_argument(
        "--web-host",
        default=text_setting("WEB_HOST", "127.0.0.1"),
        metavar="ADDRESS",
        help="where the web page listens; beyond loopback it needs FAUST_PROVENANCE_WEB_TOKEN",
    )


def _kept_topics(args: argparse.Namespace) -> tuple[str, ...]:
    topics = tuple(dict.fromkeys(filter(None, map(str.strip, args.keep_evidence.split(",")))))
    for topic in topics:
        if not TOPIC_NAME.fullmatch(topic):
            raise ProvenanceError(
                f"--keep-evidence has {quoted(topic)}, which is not a topic's name. "
                "Give whole names, with commas between."
            )
    if topics and not args.archive:
        raise ProvenanceError(
            "--keep-evidence writes into the archive. Give --archive too, such as "
            "s3://bucket/prefix or file:///folder."
        )
    return topics


def run(args: argparse.Namespace) -> int:
    versions.require_supported()
    settings = Options(
        connection=Connection.to(args.broker),
        topics=Topics.named(args.prefix),
        data_dir=args.data_dir.absolute(),
        values=args.values,
        app_name=args.app,
        chains=tuple(args.chain),
        web_host=args.web_host,
        web_port=args.web_port,
        archive=Bucket(args.archive) if args.archive else None,
        keep_evidence=_kept_topics(args),
    )
    try:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ProvenanceError(
            f"Cannot use {settings.data_dir}: {error.strerror}. Choose another --data-dir."
        ) from error
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR)
    logging.getLogger("faust_provenance").setLevel(logging.INFO)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    app = load_app(args.app) if args.app else None
    # Batches' headers are many small objects with no cycles, so collecting is mostly waste.
    gc.freeze()
    gc.set_threshold(50_000)
    asyncio.run(serve(settings, app))
    return 0
