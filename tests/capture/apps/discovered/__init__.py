"""An app that is configured from an object, finds its agents itself, and runs inside a program."""

import faust

from tests.support.app import make_app


class HeadedTopic(faust.Topic):
    def prepare_headers(self, headers):
        return [("from", b"settings")]


class Settings:
    autodiscover = True
    origin = __name__
    Topic = HeadedTopic


app = make_app()
app.config_from_object(Settings)
