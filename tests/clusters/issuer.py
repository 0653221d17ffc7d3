"""An OAuth 2 token endpoint. Its tokens are unsigned, which Kafka's default validator takes."""

import json
import threading
import time
from base64 import b64decode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus

SECRET = "s3cret: +%/é"


def _jwt(claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(f"{urlsafe_b64encode(part).decode().rstrip('=')}." for part in parts)


class Issuer(ThreadingHTTPServer):
    """Any client whose secret is SECRET gets tokens that last for `seconds`."""

    def __init__(self, seconds):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.seconds = seconds
        self.is_down = False
        self.issued = []  # the client, the token and its end

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def tokens(self, client):
        return [token for name, token, _ in self.issued if name == client]

    def settings(self, kafka, client, **changes):
        """The variables of a program that signs in as `client`."""
        settings = {
            "BROKER": kafka.token_address,
            "SECURITY_PROTOCOL": "SASL_PLAINTEXT",
            "SASL_MECHANISM": "OAUTHBEARER",
            "SASL_TOKEN_URL": self.url,
            "SASL_USERNAME": client,
            "SASL_PASSWORD": SECRET,
            "SASL_SCOPE": "kafka",
        }
        return {f"FAUST_PROVENANCE_{name}": value for name, value in (settings | changes).items()}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        pair = b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        client, secret = map(unquote_plus, pair.split(":"))
        if self.server.is_down:
            self._reply(503, {})
        elif self.path != "/token":
            self._reply(200, {"welcome": secret})
        elif secret != SECRET or form["grant_type"] != ["client_credentials"]:
            self._reply(401, {"error": "invalid_client", "error_description": f"Not {secret}"})
        else:
            end = time.time() + self.server.seconds
            token = _jwt({"sub": client, "exp": end, "scope": form["scope"]})
            self.server.issued.append((client, token, end))
            self._reply(200, {"access_token": token, "expires_in": self.server.seconds})

    def _reply(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass
