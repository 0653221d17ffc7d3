"""Card fraud alerts, with a lookup, a scoring service and a database. It has no hints or rules.

    txns -> enrich -> payments -> detect -> alerts -> store
              |                     |                   |
      terminals (SQLite or Redis)   POST /score      alerts (SQLite)

Every record's key is its card, and all topics need the same number of partitions.
"""

import os
import sqlite3
from datetime import timedelta
from typing import Any

import aiohttp
import faust

import provenance_plugin

BROKERS = os.environ["FAUST_PROVENANCE_BROKER"].split(",")
PREFIX = os.environ.get("PAYMENTS_PREFIX", "")
SCORER_URL = os.environ["PAYMENTS_SCORER"]
REDIS_URL = os.environ.get("PAYMENTS_REDIS")

RECENT = 5  # how many of a card's terminals are remembered
MIN_HISTORY = 5  # a mean of fewer payments says little
MAX_ATTEMPTS = 4  # in ten minutes
THRESHOLD = 0.8


class Txn(faust.Record):
    id: int
    time: float
    card: str
    terminal_id: str
    amount: float


class Payment(Txn):
    merchant: str
    category: str
    country: str


class Profile(faust.Record):
    count: int = 0
    total: float = 0.0


class Alert(faust.Record):
    id: str
    card: str
    terminal_id: str
    merchant: str
    amount: float
    score: float
    reasons: list[str]


app = faust.App(
    f"{PREFIX}payments",
    broker=[f"kafka://{broker}" for broker in BROKERS],
    topic_partitions=int(os.environ.get("PAYMENTS_PARTITIONS", "1")),
    topic_disable_leader=True,
    web_enabled=False,
    stream_recovery_delay=0.05,
    producer_linger=0.02,
)

txns = app.topic(f"{PREFIX}txns", key_type=str, value_type=Txn)
payments = app.topic(f"{PREFIX}payments", key_type=str, value_type=Payment)
alerts = app.topic(f"{PREFIX}alerts", key_type=str, value_type=Alert)

# By card.
profiles = app.Table("profiles", default=Profile, value_type=Profile)
recent_terminals = app.Table("recent_terminals", default=list)
last_country = app.Table("last_country")
# Faust expires windows by the wall clock, so they are kept for as long as a backlog may be old.
attempts = (
    app.Table("attempts", default=int)
    .tumbling(timedelta(minutes=10), expires=timedelta(days=60))
    .relative_to_field(Payment.time)  # type: ignore[arg-type]
)

db = sqlite3.connect(os.environ.get("PAYMENTS_DB", "payments.db"))
db.row_factory = sqlite3.Row
db.execute(
    "CREATE TABLE IF NOT EXISTS alerts "
    "(id TEXT PRIMARY KEY, card TEXT, amount REAL, score REAL, reasons TEXT, reference TEXT)"
)

cache: Any = None
if REDIS_URL:
    import redis.asyncio

    cache = redis.asyncio.Redis.from_url(REDIS_URL, decode_responses=True)

session: aiohttp.ClientSession | None = None


async def find_terminal(terminal_id: str) -> Any:
    if cache is not None:
        return await cache.hgetall(f"terminal:{terminal_id}")
    query = "SELECT merchant, category, country FROM terminals WHERE id = ?"
    return db.execute(query, (terminal_id,)).fetchone()


async def score_of(features: dict[str, Any]) -> float:
    global session
    if session is None:
        session = aiohttp.ClientSession(raise_for_status=True)
    async with session.post(f"{SCORER_URL}/score", json=features) as response:
        return float((await response.json())["score"])


@app.agent(txns)
async def enrich(stream: faust.StreamT[Txn]) -> None:
    async for txn in stream:
        terminal = await find_terminal(txn.terminal_id)
        if not terminal:
            app.log.warning("Transaction %s is from an unknown terminal", txn.id)
            continue
        await payments.send(key=txn.card, value=Payment(**txn.asdict(), **terminal))


@app.agent(payments)
async def detect(stream: faust.StreamT[Payment]) -> None:
    async for payment in stream:
        card, amount = payment.card, payment.amount
        profile = profiles[card]
        mean = profile.total / profile.count if profile.count else amount
        recent = recent_terminals[card]
        previous_country = last_country.get(card, payment.country)
        attempts[card] += 1
        tries = attempts[card].value()

        score = await score_of(
            {
                "ratio": amount / mean if mean else 1.0,
                "category": payment.category,
                "new_terminal": payment.terminal_id not in recent,
                "new_country": payment.country != previous_country,
                "attempts": tries,
            }
        )
        reasons = []
        if profile.count >= MIN_HISTORY and amount > 8 * mean:
            reasons.append("amount")
        if tries > MAX_ATTEMPTS:
            reasons.append("velocity")
        if score >= THRESHOLD:
            reasons.append("score")

        profile.count += 1
        profile.total += amount
        profiles[card] = profile
        recent_terminals[card] = [*recent, payment.terminal_id][-RECENT:]
        last_country[card] = payment.country

        if reasons:
            # Named after its transaction, so that a repeated delivery gives the same alert.
            alert = Alert(
                id=f"A-{payment.id}",
                card=card,
                terminal_id=payment.terminal_id,
                merchant=payment.merchant,
                amount=amount,
                score=score,
                reasons=reasons,
            )
            await alerts.send(key=card, value=alert)


@app.agent(alerts)
async def store(stream: faust.StreamT[Alert]) -> None:
    async for alert in stream:
        reasons, reference = ", ".join(alert.reasons), provenance_plugin.reference()
        with db:
            db.execute(
                "INSERT OR REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?)",
                (alert.id, alert.card, alert.amount, alert.score, reasons, reference),
            )
