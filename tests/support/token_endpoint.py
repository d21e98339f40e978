"""An OIDC provider's token endpoint on loopback, which signs real JWTs."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

CLIENT_ID = "adbandit-client"
CLIENT_SECRET = "t0p+s3cret:100%"
AUDIENCE = "kafka"
ISSUER = "loopback"


def _base64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class SigningKey:
    def __init__(self):
        self._key = rsa.generate_private_key(65537, 2048)

    def as_jwks(self):
        modulus = self._key.public_key().public_numbers().n.to_bytes(256)
        key = {"kty": "RSA", "kid": "1", "alg": "RS256", "n": _base64(modulus), "e": "AQAB"}
        return json.dumps({"keys": [key]})

    def sign(self, claims):
        parts = {"alg": "RS256", "kid": "1"}, claims
        text = ".".join(_base64(json.dumps(part).encode()) for part in parts)
        return (
            f"{text}.{_base64(self._key.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256()))}"
        )


class TokenEndpoint(ThreadingHTTPServer):
    def __init__(self, key, pem=None):
        """With `pem`, which holds a key and a certificate, it speaks TLS."""
        super().__init__(("127.0.0.1", 0), _Handler)
        if pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(pem)}://127.0.0.1:{self.server_port}/token"
        self.key, self.secret, self.lifetime = key, CLIENT_SECRET, 600
        self.fixed_reply = None
        """A status, a body and headers, to give whatever is asked."""
        self.forms, self.tokens = [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def settings(self):
        return {
            "kafka_sasl_mechanism": "OAUTHBEARER",
            "kafka_oauth_token_url": self.url,
            "kafka_oauth_client_id": CLIENT_ID,
            "kafka_oauth_client_secret": CLIENT_SECRET,
        }

    def reply(self, login, form):
        self.forms.append(form)
        if self.fixed_reply:
            return self.fixed_reply
        if login != [CLIENT_ID, self.secret] or form["grant_type"] != "client_credentials":
            refusal = {"error": "invalid_client", "error_description": f"Who is {login}?"}
            return 401, json.dumps(refusal), {}
        now = time.time()
        expiry = int(now) + self.lifetime
        claims = {"sub": CLIENT_ID, "iss": ISSUER, "aud": AUDIENCE, "iat": int(now), "exp": expiry}
        self.tokens.append(token := self.key.sign(claims | {"jti": str(len(self.tokens))}))
        return 200, json.dumps({"access_token": token, "expires_in": expiry - now}), {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, body, headers = self.server.reply(list(map(unquote_plus, login.split(":"))), form)
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
