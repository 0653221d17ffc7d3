import argparse
import os
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.cli import asking
from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats import evidence_file
from provenance_plugin.render.evidence_file import render_evidence, summary
from provenance_plugin.render.text import printable, verdict


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", nargs="?", help="a record, such as alerts:0:41, or a reference")
    parser.add_argument("--output", type=Path, metavar="FILE", help="the evidence file to write")
    parser.add_argument(
        "--read",
        metavar="FILE",
        help="check a file, or an object of the archive by its URL, and print it; needs no broker",
    )
    asking.add_connection(parser)


def run(args: argparse.Namespace) -> int:
    if args.read is not None and not (args.address or args.output):
        return _read(args)
    if args.read is not None or not (args.address and args.output):
        raise ProvenanceError("Give either an address and --output FILE, or --read FILE.")
    if args.output.exists():
        raise ProvenanceError(f"{args.output} exists already. Delete it, or name another file.")
    answer = asking.ask(args, kind="evidence", record=args.address)
    if not answer["error"]:
        _write(args.output, evidence_file.encode(answer))
    return asking.show(
        args, answer, lambda _: f"Wrote {args.output}.\n{verdict(answer)}\n{summary(answer)}"
    )


def _write(path: Path, data: bytes) -> None:
    try:
        with path.open("xb") as file:
            try:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            except OSError:
                path.unlink()
                raise
    except OSError as error:
        raise ProvenanceError(
            f"Cannot write {path}: {error.strerror}. Choose another --output."
        ) from error


def _read(args: argparse.Namespace) -> int:
    name = printable(args.read)
    answer = evidence_file.decode(_bytes_at(args.read), name)
    print(f"The checksum of {name} matches.", file=sys.stderr)
    try:
        return asking.show(args, answer, render_evidence)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise FormatError(f"{name} holds no answer that can be shown: {error!r}.") from error


def _bytes_at(place: str) -> bytes:
    """A `file:` URL is read as a file, which needs no extra."""
    address = urlsplit(place) if "://" in place else None
    if address and (address.scheme != "file" or address.netloc):
        folder, _, name = place.rpartition("/")
        return Bucket(folder).get(name)
    path = Path(unquote(address.path) if address else place)
    try:
        with path.open("rb") as file:
            return file.read(evidence_file.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ProvenanceError(
            f"Cannot read {printable(str(path))}: {error.strerror}. Check its name."
        ) from error
