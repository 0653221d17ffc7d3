"""For apps under test, which run in workers that a `Rig` starts. Nothing here loads the plugin."""

import os

import faust


def named(name: str) -> str:
    """A topic's or an app's name, made unique to the test."""
    return f"{os.environ['TEST_NAME']}-{name}"


def make_app(name: str = "app", **settings) -> faust.App:
    servers = os.environ["TEST_BROKER"].split(",")
    quick = {
        "broker_session_timeout": 6,
        "broker_heartbeat_interval": 0.3,
        "broker_commit_interval": 0.5,
        "stream_recovery_delay": 0.05,
        "topic_partitions": 1,
        "topic_disable_leader": True,
        "web_enabled": False,
        "web_bind": "127.0.0.1",  # `faust worker` serves pages unless given --without-web
    }
    return faust.App(
        named(name), broker=[f"kafka://{server}" for server in servers], **quick | settings
    )
