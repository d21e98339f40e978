"""Gateways with settings of their own: replicas, deadlines, overload, tokens and stopping."""

import json
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import jsonschema
import pytest

from tests.support.gateway import PATIENT, Served
from tests.support.http import get
from tests.support.ports import free_port
from tests.support.waiting import eventually


def impressions_sent(world):
    topic = world.layout().impressions
    return sum(world.kafka.ends(topic)[topic.id])


def test_more_replicas_than_partitions_and_no_redis(make_world):
    world = make_world(partitions=1)
    world.create()
    world.start_worker()
    no_redis = PATIENT | {"ADBANDIT_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    replicas = [
        Served(world, env=no_redis | {"ADBANDIT_KAFKA_CLIENT": client})
        for client in ("kafka-python", "confluent-kafka")
    ]
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda n: replicas[n % 2].decide(impression_id=n), range(200)))
    assert [answer["impression_id"] for answer in answers] == list(map(str, range(200)))
    assert world.counts("shown") == Counter(answer["arm"] for answer in answers)


def test_past_the_deadline_there_is_no_ad_and_no_show(world, client):
    world.create()
    served = Served(world, env={"ADBANDIT_KAFKA_CLIENT": client})
    answer = served.decide(impression_id="late", slots=2)
    assert answer == {
        "impression_id": "late",
        "campaign": "spring",
        "arm": None,
        "probability": None,
        "reason": "deadline",
    }
    eventually(lambda: served.metric("unsent_records"), equals=0)
    world.start_worker()
    world.settle()
    assert (world.total("shown"), world.outcomes()["not_shown"]) == (0, 2)
    assert served.metric('not_shown_total{cause="deadline"}') == 1
    again = served.decide(impression_id="late")
    assert (again["arm"], again["reason"]) == (None, "taken_back"), "its click would not count"


def test_asking_again_cannot_take_back_an_ad_that_was_shown(world):
    world.create()
    served, worker = Served(world), world.start_worker()
    arm = served.decide(impression_id="shown")["arm"]
    worker.stop()
    with served.begin({"campaign": "spring", "impression_id": "shown"}):
        eventually(lambda: impressions_sent(world), equals=2)
    world.start_worker()
    eventually(lambda: served.metric("requests_in_hand"), equals=0)
    assert served.metric('not_shown_total{cause="caller_gone"}') == 0
    assert served.decide(impression_id="shown")["arm"] == arm
    assert world.counts("shown") == {arm: 1}


def test_feedback_for_an_unknown_campaign_is_sent_if_the_workers_ignore_it(make_world):
    world = make_world(unknown_campaigns="ignore")
    served, event = Served(world), {"campaign": "theirs", "impression_id": "i-1"}
    assert served.post("/feedback", [event]) == (200, {"accepted": 1})
    assert served.post("/decide", event)[0] == 404


def test_large_bodies_in_hand_are_limited(world):
    world.create()
    served, large = Served(world), {"campaign": "spring", "note": "x" * 260_000}
    with ExitStack() as stack:
        for _ in range(140):
            stack.enter_context(served.begin(large))
        eventually(lambda: served.metric('refused_total{reason="overloaded"}') >= 11)
        assert served.metric("requests_in_hand") <= 129


def test_an_ad_that_no_caller_waited_for_is_taken_back(world):
    world.create()
    served = Served(world)
    leavers = [served.begin({"campaign": "spring", "impression_id": i}) for i in ("gone", "shared")]
    with served.begin({"campaign": "spring", "impression_id": "shared"}) as stayer:
        eventually(lambda: served.metric("requests_in_hand"), equals=3)
        for leaver in leavers:
            leaver.close()
        world.start_worker()
        assert b"200 OK" in stayer.recv(4096)
    eventually(lambda: served.metric("requests_in_hand"), equals=0)
    eventually(lambda: served.metric("unsent_records"), equals=0)
    world.settle()
    assert [event["impression_id"] for event in world.read(world.topics.feedback)] == ["gone"]
    assert world.total("shown") == 1


def test_overload_is_refused_and_sigterm_finishes_the_requests_in_hand(world):
    world.create()
    served = Served(world, env=PATIENT | {"ADBANDIT_GATEWAY_MAX_REQUESTS": "3"})
    with ExitStack() as stack:
        callers = [stack.enter_context(served.begin({"campaign": "spring"})) for _ in range(3)]
        eventually(lambda: impressions_sent(world), equals=3)
        status, answer = served.post("/decide", {"campaign": "spring"})
        assert (status, answer["reason"]) == (503, "overloaded")

        callers.pop().close()
        served.child.process.send_signal(signal.SIGTERM)
        eventually(lambda: get(served.port, "/healthz")[0] is None)
        world.start_worker()
        assert all(b"200 OK" in caller.recv(4096) for caller in callers)
    assert served.child.process.wait(60) == 0
    world.settle()
    assert (world.total("shown"), world.outcomes()["not_shown"]) == (2, 1)


def test_a_body_that_never_comes_gives_up_its_place(world):
    served = Served(world)
    with served.begin({"campaign": "spring"}, missing=3) as caller:
        assert b"408 Request Timeout" in caller.recv(4096)
    assert served.metric("requests_in_hand") == 0


def test_without_kafka_it_lives_and_refuses(world):
    nowhere = f"127.0.0.1:{free_port()}"
    served = Served(world, env={"ADBANDIT_KAFKA_BOOTSTRAP_SERVERS": nowhere}, ready=False)
    assert get(served.port, "/readyz")[0] == 503
    for path in ("/decide", "/feedback"):
        status, answer = served.post(path, {"campaign": "spring", "impression_id": "i-1"})
        assert (status, answer["reason"]) == (503, "unavailable") and nowhere in answer["detail"]


def test_a_record_that_kafka_refuses_fails_only_its_own_request(world, client):
    world.kafka.create(world.topics.feedback, 1, {"max.message.bytes": "2000"})
    world.create()
    served = Served(world, env={"ADBANDIT_KAFKA_CLIENT": client})
    click = {"campaign": "spring", "impression_id": "i-1"}
    status, answer = served.post("/feedback", click | {"note": "x" * 3000})
    assert status == 503 and "large" in answer["detail"].lower()
    assert served.post("/feedback", click)[0] == 200
    assert world.read(world.topics.feedback) == [click]


def test_topics_that_are_created_again_are_found(world):
    world.create()
    served = Served(world)
    before = world.layout().decisions
    world.kafka.delete([before.name], [])
    eventually(lambda: world.kafka.topics([before.name]).get(before.name, before) != before)
    eventually(lambda: served.child.log.read_text().count("Reading decisions"), equals=2)
    world.start_worker()
    eventually(lambda: get(served.port, "/readyz")[0], equals=200)
    assert served.decide()["arm"]


def test_beyond_loopback_it_will_not_start_without_a_token(world):
    done = world.run("serve", "--host", "0.0.0.0", "--port", free_port(), status=1)
    assert "ADBANDIT_GATEWAY_TOKEN" in done.stderr


def test_a_token_from_a_file_is_demanded_and_never_shown(world, tmp_path):
    world.create()
    (secrets := tmp_path / "secrets").mkdir()
    (secrets / "ADBANDIT_GATEWAY_TOKEN").write_text("s3cret-token\r\n")
    served = Served(
        world, env={"ADBANDIT_SECRETS_DIR": str(secrets), "ADBANDIT_LOG_LEVEL": "debug"}
    )
    click = {"campaign": "spring", "impression_id": "i-1"}
    for path in ("/decide", "/feedback"):
        assert served.post(path, click)[0] == 401
        for wrong in ("Bearer s3cret", "Bearer ", "Basic s3cret-token", "Bearer \xe9"):
            assert served.post(path, click, Authorization=wrong)[0] == 401
        assert served.post(path, click, Authorization="bearer s3cret-token")[0] == 200
    document = get(served.port, "/openapi.json")[1]
    assert json.loads(document)["security"] == [{"token": []}]
    assert "s3cret" not in document + served.child.log.read_text()


@pytest.mark.parametrize(
    ("name", "value"), [("DEADLINE", "200"), ("DEADLINE", "0ms"), ("TOKEN", " "), ("TOKEN", "é")]
)
def test_a_bad_setting_is_named(world, name, value):
    done = world.run("serve", env={f"ADBANDIT_GATEWAY_{name}": value}, status=1)
    assert f"ADBANDIT_GATEWAY_{name}: must be" in done.stderr


def test_bodies_are_in_the_topics_own_format(make_world):
    paths = {"impression_id": "request.id", "campaign": "items.0.name"}
    world = make_world(
        impression_fields=paths | {"reply_partition": "request.reply"},
        feedback_fields=paths | {"type": "event"},
        not_shown_types=["TIMEOUT"],
    )
    world.create()
    hasty, patient = Served(world, env={}), Served(world)
    body = {"items": [{"name": "spring"}]}
    late = hasty.post("/decide", body)[1]["impression_id"]
    eventually(lambda: hasty.metric("unsent_records"), equals=0)
    assert world.read(world.topics.feedback) == [
        body | {"request": {"id": late}, "event": "TIMEOUT"}
    ]

    world.start_worker()
    assert patient.post("/decide", body | {"request": {"id": 7}})[1]["impression_id"] == "7"
    status, answer = patient.post("/decide", body | {"request": "r-1"})
    assert status == 422 and answer["detail"].startswith("request.id: ")
    world.settle()
    assert (world.total("shown"), world.outcomes()["not_shown"]) == (1, 1)

    schema = json.loads(get(patient.port, "/openapi.json")[1])["components"]["schemas"][
        "Impression"
    ]
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid(body) and not validator.is_valid({"campaign": "spring"})
