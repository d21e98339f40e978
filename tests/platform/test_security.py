"""TLS, SCRAM and ACLs on real servers, with just the permissions that docs/security.md lists."""

import re
from contextlib import closing

import pytest
import redis
import trustme
from cryptography.hazmat.primitives import serialization
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from adbandit.services.local import LocalRedis, running
from schemas.errors import UnavailableError
from tests.support.ports import free_port
from tests.support.redis_servers import SERVICE, LocalSentinel, connected
from tests.support.servers import ROOT, local_kafka, program
from tests.support.world import World
from worker.store.health import require_safe_redis

PAGE = (ROOT / "docs/security.md").read_text()
PASSWORD = "c0rrect-h0rse"

pytestmark = pytest.mark.xdist_group("security")


class Secured:
    """Each server also has an open loopback port, through which the test plays the others."""

    def __init__(self, folder):
        self.folder, authority = folder, trustme.CA()
        self.ca, pem = folder / "ca.pem", folder / "server.pem"
        authority.cert_pem.write_to_path(self.ca)
        issued = authority.issue_cert("127.0.0.1")
        pem.write_bytes(
            _as_pkcs8(issued.private_key_pem.bytes()) + issued.cert_chain_pems[0].bytes()
        )
        self.kafka_port, self.redis_port = free_port(), free_port()

        self.kafka = kafka = local_kafka(folder / "kafka")
        kafka.properties["listeners"] += f",SASL_SSL://127.0.0.1:{self.kafka_port}"
        kafka.properties["listener.security.protocol.map"] += ",SASL_SSL:SASL_SSL"
        kafka.properties |= {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": pem,
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        for user in ("adbandit", "nobody"):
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
        acls = [
            ACL(
                "User:adbandit",
                "*",
                ACLOperation[re.sub("(?<=.)([A-Z])", r"_\1", operation).upper()],
                ACLPermissionType.ALLOW,
                ResourcePattern(ResourceType[kind.upper()], name),
            )
            for kind, name, operations in re.findall(r"\| (Topic|Group) `(.+?)` \| (.+?) \|", PAGE)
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


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    secured = Secured(tmp_path_factory.mktemp("secured"))
    with running([secured.kafka, secured.redis], keep_data=False):
        secured.grant_documented_permissions()
        yield secured


@pytest.fixture(scope="module")
def world(secured):
    addresses = {"kafka_bootstrap_servers": secured.kafka.address, "redis_url": secured.redis.url}
    with closing(World(secured.folder, namespace="adbandit", **addresses)) as world:
        world.layout()
        yield world


def test_the_documented_permissions_are_enough(secured, world, client):
    env = secured.environment(kafka_client=client)
    outputs = [world.run("campaign", "create", client, "--arm", "A", "--json", env=env)]
    worker = world.start_worker(env=env)
    world.decide("a", campaign=client)
    world.click("a", campaign=client)
    world.send(world.topics.feedback, b"broken")
    world.settle()
    assert world.total("clicks", client) == 1
    for command in (
        ["check"],
        ["stats"],
        ["audit", client],
        ["rebuild", client],
        ["dead-letters", "list"],
    ):
        outputs.append(world.run(*command, "--json", env=env))
    outputs.append(world.run("campaign", "delete", client, "--yes", env=env))
    worker.stop()
    assert worker.process.returncode == 0
    assert PASSWORD not in worker.log.read_text() + "".join(o.stdout + o.stderr for o in outputs)


def test_the_redis_user_is_denied_config(secured):
    url = secured.environment()["ADBANDIT_REDIS_URL"]
    with pytest.raises(redis.exceptions.NoPermissionError):
        redis.Redis.from_url(url, password=PASSWORD).config_get("maxmemory")


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"kafka_password": "wr0ng"}, "refused the user name"),
        ({"redis_password": "wr0ng"}, "refused the user name"),
        ({"kafka_username": "nobody"}, "denies a permission"),
        ({"kafka_ca_file": ""}, "certificate"),
    ],
    ids=["kafka password", "redis password", "no permissions", "unknown authority"],
)
def test_a_refusal_gets_one_clear_line(secured, world, overrides, words):
    env = secured.environment(log_level="info", **overrides)
    [line] = world.run("worker", env=env, status=1).stderr.splitlines()
    findings = world.run("check", "--json", env=env, status=1).stdout
    assert words in line and words in findings
    assert "permission" in words or findings.count('"problem"') == 1
    assert not re.search(f"wr0ng|{PASSWORD}", line + findings)


def test_sentinel_is_reached_over_tls_with_the_documented_permissions(secured, tmp_path):
    pem, port = secured.folder / "server.pem", free_port()
    rule = re.search(r"^user adbandit .*", PAGE, re.M)[0].replace("PASSWORD", "s3ntinel")
    lines = [f"tls-port {port}", "tls-auth-clients no", "tls-replication yes", rule]
    lines += [f"tls-{kind}-file {pem}" for kind in ("cert", "key")]
    lines += [f"tls-ca-cert-file {secured.ca}"]
    sentinel = LocalSentinel(tmp_path, secured.redis_port, lines, program("redis-8"))
    url = f"rediss+sentinel://adbandit@127.0.0.1:{port}/{SERVICE}?sentinel_username=adbandit"
    passwords = {"redis_password": PASSWORD, "redis_sentinel_password": "s3ntinel"}
    with running([sentinel], keep_data=False):
        with connected(f"{url}&ssl_ca_certs={secured.ca}", **passwords) as trusting:
            require_safe_redis(trusting)
        with connected(url, **passwords) as wary, pytest.raises(UnavailableError, match="certif"):
            require_safe_redis(wary)


def test_check_names_a_denied_redis_command(secured, world):
    env = secured.environment()
    env["ADBANDIT_REDIS_URL"] = env["ADBANDIT_REDIS_URL"].replace("adbandit@", "narrow@")
    assert "allow this user RPUSH" in world.run("check", env=env, status=1).stdout
