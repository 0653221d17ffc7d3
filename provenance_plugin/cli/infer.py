"""`faust-provenance infer`: reads a chain's two ends itself, so it runs without the service."""

import argparse
import json

from provenance_plugin.cli import chain_options, options
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import parse_address
from provenance_plugin.inference.answering import infer_record
from provenance_plugin.inference.chains import load_chain, load_operators
from provenance_plugin.render.inference import caveats, render_inference


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", metavar="ADDRESS", help="an output, as topic:partition:offset")
    chain_options.add_chain(parser)
    chain_options.add_store(parser, "a CSV file for each source, and then the output's")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    address, chain = parse_address(args.address), load_chain(args.chain)
    operators = load_operators(chain, args.chain)
    with chain_options.open_store(args, chain, [*chain.sources, chain.output]) as store:
        answer = infer_record(chain, operators, store, address)
    if args.json:
        print(json.dumps(answer))
    if answer["error"]:
        raise ProvenanceError("\n".join([answer["error"], *caveats(answer)]))
    if not args.json:
        print(render_inference(answer))
    return 0
