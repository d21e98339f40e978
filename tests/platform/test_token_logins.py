"""OAUTHBEARER on a real broker, which checks each token's signature, audience and expiry."""

import itertools
import select
import socket
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from schemas.settings import Settings
from tests.support.secured import PASSWORD
from tests.support.token_endpoint import SigningKey, TokenEndpoint
from tests.support.waiting import eventually
from tests.support.world import said
from worker.kafka import open_publisher, try_clients

pytestmark = [pytest.mark.xdist_group("security"), pytest.mark.long]

DOWN = (503, "", {})


@pytest.fixture
def endpoint(secured):
    with closing(TokenEndpoint(secured.signing_key, secured.pem)) as endpoint:
        yield endpoint


@pytest.fixture
def login(secured, endpoint):
    """Gives the variables for a login by token, with any changes."""
    given = endpoint.settings() | {"kafka_oauth_ca_file": secured.ca, "kafka_oauth_scope": "a b"}
    given |= {"secrets_dir": "", "kafka_username": "", "redis_password": PASSWORD}
    return lambda **changes: secured.environment(**given | changes)


def assert_no_secrets(endpoint, text):
    signatures = [token.rpartition(".")[2] for token in endpoint.tokens]
    assert not [secret for secret in ["s3cret", "wr0ng", *signatures] if secret in text]


def test_every_command_logs_in_with_one_token(secured, endpoint, login, client, tmp_path):
    world, env, name = secured.world, login(kafka_client=client), f"token-{client}"
    (clicks := tmp_path / "clicks.csv").write_text("A,B\n1,1\n0,0\n1,1\n")
    worker = world.start_worker(env=env)
    said(worker, "Reading")
    commands = [["check"], ["audit", name], ["rebuild", name], ["dead-letters", "list"]]
    outputs = [world.run("produce", clicks, "--campaign", name, env=env)]
    outputs += [world.run(*command, env=env) for command in commands]
    worker.stop()
    assert (world.total("shown", name), world.total("clicks", name)) == (3, 2)
    assert worker.process.returncode == 0
    form = {"grant_type": "client_credentials", "scope": "a b"}
    assert endpoint.forms == [form] * (1 + len(outputs)), "one request for each process"
    assert_no_secrets(endpoint, worker.log.read_text() + str(outputs))


def test_counts_stay_exact_as_tokens_expire_and_the_endpoint_fails(
    secured, endpoint, login, client
):
    world, name, ids = secured.world, f"expiry-{client}", itertools.count()
    world.create(name)
    endpoint.lifetime, endpoint.fixed_reply = 5, DOWN
    worker = world.start_worker(env=login(kafka_client=client))

    def times_said(words):
        worker.require_running("The worker")
        return worker.log.read_text().count(words)

    def show_and_click():
        world.impress(id_ := next(ids), campaign=name)
        world.settle()
        world.click(id_, campaign=name)

    waiting = "Waiting: Kafka's token endpoint"
    eventually(lambda: times_said(waiting))
    endpoint.fixed_reply = None
    show_and_click()
    eventually(lambda: times_said("Going on"))

    # Each token is replaced halfway through its life at the earliest, so two have expired by then.
    enough = len(endpoint.tokens) + 3
    eventually(lambda: show_and_click() or len(endpoint.tokens) >= enough)
    assert times_said("Reading") == 1, "the worker's clients were never opened anew"

    endpoint.fixed_reply = DOWN
    eventually(lambda: times_said(waiting) > 1)
    world.impress(next(ids), campaign=name)
    endpoint.fixed_reply = None
    show_and_click()
    world.settle()
    shown = next(ids)
    assert (world.total("shown", name), world.total("clicks", name)) == (shown, shown - 1)
    assert world.outcomes(name) == {"credited": shown - 1}

    endpoint.secret = "another"
    assert worker.process.wait(60) == 1
    assert "check ADBANDIT_KAFKA_OAUTH_CLIENT_ID" in worker.log.read_text().splitlines()[-1]
    assert_no_secrets(endpoint, worker.log.read_text())


def settings_for(secured, endpoint, **more):
    return Settings(
        kafka_security_protocol="SASL_PLAINTEXT",
        kafka_oauth_ca_file=secured.ca,
        **{"kafka_bootstrap_servers": f"127.0.0.1:{secured.unencrypted_port}"} | more,
        **endpoint.settings(),
    )


def test_a_confluent_client_that_nobody_polls_renews_its_token(secured, endpoint):
    endpoint.lifetime = 3
    settings = settings_for(secured, endpoint, kafka_client="confluent-kafka")
    with closing(open_publisher(settings)):
        eventually(lambda: len(endpoint.tokens) > 1)


@contextmanager
def tapped(port):
    """The address of a relay to this port, and all that clients have sent through it."""
    sent = bytearray()

    def relay(listener):
        others = {}
        with suppress(OSError, ValueError):
            while True:
                for ready in select.select([listener, *others], [], [], 0.1)[0]:
                    if ready is listener:
                        near, far = ready.accept()[0], socket.create_connection(("127.0.0.1", port))
                        others |= {near: far, far: near}
                    elif data := ready.recv(1 << 16):
                        sent.extend(data)
                        others[ready].sendall(data)
                    else:
                        del others[ready]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", sent


def test_the_extensions_reach_the_broker(secured, endpoint, client):
    extensions = "logicalCluster=lkc-1, identityPoolId=pool-2"
    with tapped(secured.unencrypted_port) as (address, sent):
        more = {"kafka_client": client, "kafka_oauth_extensions": extensions}
        try_clients(
            settings_for(secured, endpoint, kafka_bootstrap_servers=address, **more), "test"
        )
    [token] = endpoint.tokens
    assert f"Bearer {token}\1logicalCluster=lkc-1\1identityPoolId=pool-2\1\1".encode() in sent


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"kafka_oauth_client_secret": "wr0ng"}, "refused to give a token (invalid_client)"),
        ({"kafka_oauth_ca_file": ""}, "check the host name and ADBANDIT_KAFKA_OAUTH_CA_FILE"),
    ],
    ids=["wrong secret", "unknown authority"],
)
def test_a_refusal_gets_one_clear_line(secured, endpoint, login, changes, words):
    env = login(log_level="info", **changes)
    [line] = secured.world.run("worker", env=env, status=1).stderr.splitlines()
    findings = secured.world.run("check", "--json", env=env, status=1).stdout
    assert words in line and words in findings and findings.count('"problem"') == 1
    assert_no_secrets(endpoint, line + findings)


def test_a_token_that_the_broker_does_not_trust_gets_one_clear_line(secured, endpoint, login):
    endpoint.key = SigningKey()
    [line] = secured.world.run("worker", env=login(log_level="info"), status=1).stderr.splitlines()
    assert "refused the token" in line
    assert_no_secrets(endpoint, line)


def test_an_iam_token_is_offered_to_the_broker(secured, made_up_aws):
    """Only MSK could accept it."""
    iam = {"kafka_sasl_mechanism": "AWS_MSK_IAM", "kafka_aws_region": "eu-west-1"}
    env = secured.environment(secrets_dir="", kafka_username="", redis_password=PASSWORD, **iam)
    output = secured.world.run("worker", env=env | made_up_aws, status=1).stderr
    assert "refused the token" in output and "m4de-up" not in output
