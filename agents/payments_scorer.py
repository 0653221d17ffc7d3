"""The payments example's scoring service: `python -m agents.payments_scorer PORT`.

Its weights are made up. It listens on loopback only.
"""

import math
import sys
from typing import Any

from aiohttp import web

RISKY_CATEGORIES = ("electronics", "jewellery")


def score(features: dict[str, Any]) -> float:
    """The chance of fraud, from 0 to 1."""
    odds = (
        -5.0
        + 1.2 * math.log(max(features["ratio"], 1.0))
        + 1.5 * (features["category"] in RISKY_CATEGORIES)
        + 1.0 * features["new_terminal"]
        + 2.5 * features["new_country"]
        + 0.6 * (features["attempts"] - 1)
    )
    return round(1 / (1 + math.exp(-odds)), 3)


async def answer(request: web.Request) -> web.Response:
    return web.json_response({"score": score(await request.json())})


if __name__ == "__main__":
    service = web.Application()
    service.add_routes([web.post("/score", answer)])
    web.run_app(service, host="127.0.0.1", port=int(sys.argv[1]))
