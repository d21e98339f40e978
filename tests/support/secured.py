"""Kafka and Redis with TLS, logins, and just the permissions that docs/security.md lists."""

import re
from contextlib import closing

import trustme
from cryptography.hazmat.primitives import serialization
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from adbandit.services.local import LocalRedis
from tests.support.ports import free_port
from tests.support.servers import ROOT, local_kafka, program
from tests.support.token_endpoint import AUDIENCE, CLIENT_ID, ISSUER, SigningKey

PAGE = (ROOT / "docs/security.md").read_text()
PASSWORD = "c0rrect-h0rse"

_SECURITY = "org.apache.kafka.common.security"
_SASL_OPTIONS = {
    "scram-sha-512.sasl.jaas.config": f"{_SECURITY}.scram.ScramLoginModule required;",
    "oauthbearer.sasl.jaas.config": f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule required;",
    "oauthbearer.sasl.server.callback.handler.class": (
        f"{_SECURITY}.oauthbearer.OAuthBearerValidatorCallbackHandler"
    ),
}


class Secured:
    """Each server also has an open loopback port, through which the test plays the others."""

    def __init__(self, folder):
        self.folder, authority = folder, trustme.CA()
        self.ca = folder / "ca.pem"
        self.pem = pem = folder / "server.pem"
        authority.cert_pem.write_to_path(self.ca)
        issued = authority.issue_cert("127.0.0.1")
        pem.write_bytes(
            _as_pkcs8(issued.private_key_pem.bytes()) + issued.cert_chain_pems[0].bytes()
        )
        self.kafka_port, self.redis_port = free_port(), free_port()
        self.unencrypted_port = free_port()
        self.signing_key, jwks = SigningKey(), folder / "jwks.json"
        jwks.write_text(self.signing_key.as_jwks())

        self.kafka = kafka = local_kafka(folder / "kafka")
        ports = {"SASL_SSL": self.kafka_port, "SASL_PLAINTEXT": self.unencrypted_port}
        for name, port in ports.items():
            kafka.properties["listeners"] += f",{name}://127.0.0.1:{port}"
            kafka.properties["listener.security.protocol.map"] += f",{name}:{name}"
            for option, value in _SASL_OPTIONS.items():
                kafka.properties[f"listener.name.{name.lower()}.{option}"] = value
        kafka.java_options += [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={jwks.as_uri()}"]
        kafka.properties |= {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": pem,
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": jwks.as_uri(),
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            # With this set, the broker also ends a session when its token expires.
            "connections.max.reauth.ms": 3_600_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        for user in ("adbandit", "gateway", "nobody"):
            kafka.format_options += [
                "--add-scram",
                f"SCRAM-SHA-512=[name={user},password={PASSWORD}]",
            ]

        rule = (
            re.search(r"ACL SETUSER (.*?)```", PAGE, re.S)[1].replace("\\\n", "").replace("'", "")
        )
        tls = ["--tls-port", str(self.redis_port), "--tls-auth-clients", "no"]
        tls += ["--tls-cert-file", str(pem), "--tls-key-file", str(pem)]
        user = ["--user", *rule.replace("PASSWORD", PASSWORD).split()]
        user += ["--user", "narrow", "on", f">{PASSWORD}", "~*", "+@all", "-rpush"]
        self.redis = LocalRedis(folder / "redis", free_port(), tls + user, program("redis-8"))

    def grant_documented_permissions(self):
        rows = re.findall(r"\| (Topic|Group) `(.+?)` \| (.+?) \|", PAGE)
        self._grant("adbandit", rows)
        # The user with a token also runs `produce`.
        inputs = [("Topic", f"adbandit.{role}", "Write") for role in ("impressions", "feedback")]
        self._grant(CLIENT_ID, rows + inputs)
        own = re.findall(r"^\| `(adbandit\..+?)` \| (.+?) \|", PAGE, re.M)
        self._grant("gateway", [("Topic", *row) for row in own])

    def _grant(self, user, rows):
        """Each row is a kind of resource, its name, and operations with commas between them."""
        acls = [
            ACL(
                f"User:{user}",
                "*",
                ACLOperation[re.sub("(?<=.)([A-Z])", r"_\1", operation).upper()],
                ACLPermissionType.ALLOW,
                ResourcePattern(ResourceType[kind.upper()], name),
            )
            for kind, name, operations in rows
            for operation in operations.split(", ")
        ]
        with closing(KafkaAdminClient(bootstrap_servers=self.kafka.address)) as admin:
            assert len(admin.create_acls(acls)["succeeded"]) == len(acls) > 0

    def environment(self, **overrides):
        (secrets := self.folder / "secrets").mkdir(exist_ok=True)
        for name in ("KAFKA", "REDIS"):
            (secrets / f"ADBANDIT_{name}_PASSWORD").write_text(PASSWORD + "\n")
        values = {
            "secrets_dir": secrets,
            "kafka_bootstrap_servers": f"127.0.0.1:{self.kafka_port}",
            "kafka_security_protocol": "SASL_SSL",
            "kafka_username": "adbandit",
            "kafka_ca_file": self.ca,
            "redis_url": f"rediss://adbandit@127.0.0.1:{self.redis_port}?ssl_ca_certs={self.ca}",
            "log_level": "debug",
        }
        return {f"ADBANDIT_{k.upper()}": str(v) for k, v in (values | overrides).items()}


def _as_pkcs8(key):
    loaded = serialization.load_pem_private_key(key, None)
    forms = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return loaded.private_bytes(*forms, serialization.NoEncryption())
