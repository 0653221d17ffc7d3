"""A program that imports an app, and writes the topics that it reads to a file.

It fails unless the app would use only the test's broker. Faust lets BROKER_URL override an app's
own setting, but an app can opt out of that, and its tests must not write to the cluster it names.
"""

import sys
from pathlib import Path

from provenance_plugin import analysis
from provenance_plugin.analysis.loading import load_app
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import TOPIC_NAME
from provenance_plugin.settings import text_setting, variable


def checked_inputs(name: str) -> set[str]:
    app = load_app(name)
    conf = app.conf
    urls = (*conf.broker, *conf.broker_consumer, *conf.broker_producer)
    others = sorted({f"{url.host}:{url.port}" for url in urls} - {text_setting("BROKER")})
    if others:
        raise ProvenanceError(
            f"{name} would connect to {', '.join(others)}, which is not the test's broker. "
            f'In tests, give faust.App broker="kafka://" + os.environ["{variable("BROKER")}"].'
        )
    if conf.broker_credentials:
        raise ProvenanceError(
            f"{name} has broker_credentials, and the test's broker takes none. "
            "Leave them out in tests, by a variable that you pass to start(env=...)."
        )
    inputs = {topic for pe in analysis.describe(app, ()) for topic in pe.inputs}
    # Faust makes changelogs itself, with settings of their own.
    return {topic for topic in inputs if TOPIC_NAME.fullmatch(topic) and "-changelog" not in topic}


if __name__ == "__main__":
    try:
        Path(sys.argv[2]).write_text("\n".join(checked_inputs(sys.argv[1])))
    except ProvenanceError as error:
        sys.exit(str(error))
