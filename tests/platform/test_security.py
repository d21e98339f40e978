"""TLS, SCRAM and ACLs on real servers, with just the permissions that docs/security.md lists."""

import re

import pytest
import redis

from adbandit.services.local import running
from schemas.errors import UnavailableError
from tests.support.gateway import PATIENT, Served
from tests.support.ports import free_port
from tests.support.redis_servers import SERVICE, LocalSentinel, connected
from tests.support.secured import PAGE, PASSWORD
from tests.support.servers import program
from worker.store.health import require_safe_redis

pytestmark = pytest.mark.xdist_group("security")


@pytest.fixture
def world(secured):
    return secured.world


def test_the_documented_permissions_are_enough(secured, world, client):
    env = secured.environment(kafka_client=client)
    outputs = [world.run("campaign", "create", client, "--arm", "A", "--json", env=env)]
    worker = world.start_worker(env=env)
    world.decide("a", campaign=client)
    world.click("a", campaign=client)
    world.send(world.topics.feedback, b"broken")
    world.settle()
    gateway = Served(
        world, env=secured.environment(kafka_client=client, kafka_username="gateway") | PATIENT
    )
    click = {"campaign": client, "impression_id": gateway.decide(client)["impression_id"]}
    assert gateway.post("/feedback", click)[0] == 200
    gateway.child.stop()
    world.settle()
    assert world.total("clicks", client) == 2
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
    logs = worker.log.read_text() + gateway.child.log.read_text()
    assert PASSWORD not in logs + "".join(o.stdout + o.stderr for o in outputs)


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
    if "redis_password" not in overrides:
        assert words in world.run("serve", "--port", free_port(), env=env, status=1).stderr
    findings = world.run("check", "--json", env=env, status=1).stdout
    assert words in line and words in findings
    assert "permission" in words or findings.count('"problem"') == 1
    assert not re.search(f"wr0ng|{PASSWORD}", line + findings)


def test_sentinel_is_reached_over_tls_with_the_documented_permissions(secured, tmp_path):
    pem, port = secured.pem, free_port()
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
