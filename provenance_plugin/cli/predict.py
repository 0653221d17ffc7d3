"""`faust-provenance predict`: needs only the chain file."""

import argparse
import json
from dataclasses import asdict

from provenance_plugin.cli import chain_options, options
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.inference.chains import load_chain
from provenance_plugin.inference.model.prediction import predict
from provenance_plugin.render.inference import render_prediction


def configure(parser: argparse.ArgumentParser) -> None:
    chain_options.add_chain(parser)
    parser.add_argument(
        "--rate",
        type=float,
        metavar="N",
        help="each source's records per second (default: enough to leave no window empty)",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    chain = load_chain(args.chain)
    if args.rate is not None and not 1e-9 <= args.rate <= 1e9:
        raise ProvenanceError(f"--rate is {args.rate}. Give a number of records a second, above 0.")
    prediction = predict(chain, args.rate and args.rate * chain.tick_ms / 1000)
    print(json.dumps(asdict(prediction)) if args.json else render_prediction(prediction))
    return 0
