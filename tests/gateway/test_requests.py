"""What a caller sees, from one gateway and one worker that all these tests share."""

import json
import re
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from adbandit.services.process import search_path
from schemas.events import Decision
from schemas.limits import MAX_RECORD_BYTES
from tests.support.gateway import Served
from tests.support.http import get
from tests.support.servers import ROOT
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("gateway")


@pytest.fixture(scope="module")
def world(kafka_address, redis_url, tmp_path_factory):
    servers = {"kafka_bootstrap_servers": kafka_address, "redis_url": redis_url}
    with closing(World(tmp_path_factory.mktemp("gateway"), forks=True, **servers)) as world:
        world.create()
        world.start_worker()
        yield world


@pytest.fixture(scope="module")
def served(world):
    return Served(world)


def sent_so_far(world):
    layout = world.layout()
    return world.kafka.ends(layout.impressions, layout.feedback)


def test_a_new_campaign_is_served_at_once_and_its_feedback_counts(world, served):
    world.create("shop", ["A", "B", "C"], goal="revenue", context={"device": "category"})
    decision = served.decide("shop", slots=2, context={"device": "tv"})
    assert Decision(**decision).context == {"device": "tv"}
    assert decision in world.read(world.topics.decisions)
    assert uuid.UUID(decision["impression_id"])

    click = {"impression_id": decision["impression_id"], "campaign": "shop", "slot": 2}
    order = click | {"type": "conversion", "event_id": 7, "value": 59.9}
    assert served.post("/feedback", click) == (200, {"accepted": 1})
    assert served.metric("unsent_records") == 0, "Kafka has it by the time of the answer"
    assert served.post("/feedback", [order, order, {"type": "view"}]) == (200, {"accepted": 3})
    assert served.post("/feedback", []) == (200, {"accepted": 0})
    world.settle()
    second = decision["arms"][1]
    assert world.counts("shown", "shop") == dict.fromkeys(decision["arms"], 1)
    assert world.counts("clicks", "shop") == {second: 1}
    assert world.counts("revenue", "shop") == {second: 59_900_000}


def test_the_manuals_first_round(world, served):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.S)[1]
    script = script.replace("8000", str(served.port)).replace("spring", "manual")
    subprocess.run(["sh", "-ec", script], env=world.env | {"PATH": search_path()}, check=True)
    world.settle()
    assert (world.total("shown", "manual"), world.total("clicks", "manual")) == (1, 1)


def test_one_id_gets_one_decision_in_each_campaign(world, served):
    world.create("left", ["L1", "L2"])
    world.create("right", ["R1", "R2"])
    with ThreadPoolExecutor(8) as threads:
        names = ["left", "right"] * 20
        answers = list(threads.map(lambda name: served.decide(name, impression_id=4711), names))
    for name in ("left", "right"):
        [arm] = {a["arm"] for a, asked in zip(answers, names, strict=True) if asked == name}
        assert world.counts("shown", name) == {arm: 1}


def test_the_callers_own_reply_partition_is_overruled(served):
    for partition in (0, 1, 2, 99):
        assert served.decide(reply_partition=partition)["arm"]


def test_no_eligible_ad_is_the_workers_answer(served):
    answer = served.decide(eligible_arms=["Z"])
    assert (answer["arm"], answer["reason"]) == (None, "no_eligible_arm")


@pytest.mark.parametrize(
    "body",
    [
        b'\xef\xbb\xbf{"campaign": "spring", "impression_id": null}\r\n',
        b'{"campaign": "spring", "segment": "Z\xc3", "context": {"city": "\\ud83d"}}',
        b'{"campaign": "spring", "impression_id": "\xc3\xbc \\n \\"", "score": NaN}',
    ],
)
def test_an_impression_as_people_really_write_it(served, body):
    status, answer = served.post("/decide", body)
    assert (status, answer["arm"] in "AB", answer["segment"]) == (200, True, None)


CLICK = {"impression_id": "i-1", "campaign": "spring"}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/decide", {"campaign": "sprng"}, 404, "no campaign 'sprng'"),
        ("/decide", {}, 422, "campaign: is missing"),
        ("/decide", {"campaign": "spring", "slots": 21}, 422, "slots: must be at most 20"),
        ("/decide", {"campaign": "spring", "impression_id": ""}, 422, "impression_id: must be"),
        ("/decide", b'{"campaign": "spring", "impression_id": "\xff"}', 400, "not UTF-8"),
        ("/feedback", b'{"campaign": "spring", "impression_id": "\\ud83d"}', 400, "not UTF-8"),
        ("/decide", [CLICK], 400, "must be a JSON object"),
        ("/decide", b"campaign=spring", 400, "not JSON"),
        ("/decide", b"", 400, "not JSON"),
        pytest.param("/decide", b"[" * 100_000, 400, "not JSON", id="deep"),
        pytest.param("/decide", b" " * (MAX_RECORD_BYTES + 1), 413, "262144", id="large"),
        ("/feedback", {"campaign": "spring"}, 422, "impression_id: is missing"),
        ("/feedback", [CLICK, CLICK | {"slot": 0}], 422, "event 2: slot: must be at least 1"),
        ("/feedback", [CLICK, CLICK | {"campaign": "fall"}], 404, "event 2: campaign: there is no"),
        ("/feedback", CLICK | {"type": "conversion", "value": "5,90"}, 422, "value: must be"),
        ("/feedback", [CLICK, 3], 400, "event 2: the value must be a JSON object"),
        ("/decision", CLICK, 404, "POST /decide"),
        ("/decide/", CLICK, 404, "POST /decide"),
        ("/healthz", CLICK, 405, "POST /decide"),
    ],
)
def test_a_bad_request_is_told_why_and_sends_nothing(world, served, path, body, status, words):
    before = sent_so_far(world)
    got, answer = served.post(path, body)
    assert got == status and words in answer["detail"], answer
    assert sent_so_far(world) == before


def test_a_body_of_unstated_length_has_the_same_limit(served):
    with closing(HTTPConnection("127.0.0.1", served.port, timeout=60)) as connection:
        connection.request("POST", "/feedback", iter([b" " * 100_000] * 3))
        assert connection.getresponse().status == 413


def test_an_offer_to_upgrade_is_passed_over_as_javas_client_needs(served):
    offer = {
        "Connection": "Upgrade, HTTP2-Settings",
        "Upgrade": "h2c",
        "HTTP2-Settings": "AAEAAEAA",
    }
    status, answer = served.post("/decide", {"campaign": "spring"}, **offer)
    assert status == 200 and answer["arm"]
    assert "upgrade" not in served.child.log.read_text().lower()


def test_endless_headers_are_cut_off(served):
    with socket.create_connection(("127.0.0.1", served.port), timeout=60) as caller:
        caller.sendall(b"POST /decide HTTP/1.1\r\n")
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                caller.sendall(b"X: " + b"x" * 50_000 + b"\r\n")


@pytest.mark.parametrize("path", ["/decide", "/feedback"])
def test_a_web_page_cannot_post(world, served, path):
    before, rebound = sent_so_far(world), f"evil.example:{served.port}"
    for headers in (
        {"Origin": "https://evil.example", "Content-Type": "text/plain"},
        {"Origin": "null"},
        {"Origin": f"http://{rebound}", "Host": rebound},
    ):
        assert served.post(path, CLICK, **headers)[0] == 403
    assert sent_so_far(world) == before


def test_a_deleted_campaign_becomes_unknown(world, served):
    world.create("brief")
    assert served.decide("brief")["arm"]
    world.campaigns().delete("brief")
    # Asking for an unknown one makes the gateway look again.
    assert served.post("/decide", {"campaign": "never"})[0] == 404
    assert served.post("/decide", {"campaign": "brief"})[0] == 404


def test_metrics_count_requests_and_do_not_pass_for_a_workers(served):
    refused = 'refused_total{reason="invalid_field"}'
    before = served.metric("decide_seconds_count"), served.metric(refused)
    served.decide()
    served.post("/decide", {})
    after = served.metric("decide_seconds_count"), served.metric(refused)
    assert after == (before[0] + 1, before[1] + 1)
    assert "adbandit_waiting" not in get(served.port, "/metrics")[1]


def test_schemathesis_finds_no_fault(world, served, tmp_path):
    document = json.loads(get(served.port, "/openapi.json")[1])
    # With any name allowed, nearly every request would end at the unknown campaign.
    for event in ("Impression", "Feedback"):
        document["components"]["schemas"][event]["properties"]["campaign"] = {"const": "spring"}
    (file := tmp_path / "openapi.json").write_text(json.dumps(document))
    before = served.metric("decide_seconds_count"), served.metric("feedback_total")
    command = [
        *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"),
        *("run", file, "--url", f"http://127.0.0.1:{served.port}", "--checks", "all"),
        *("--seed", "1", "--max-examples", "15", "--generation-database", "none"),
        *("--suppress-health-check", "all", "--request-timeout", "90"),
        # The parser takes more than the schema asks for, such as "3" for 3, on purpose.
        *("--exclude-checks", "negative_data_rejection"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert served.metric("decide_seconds_count") > before[0] + 20
    assert served.metric("feedback_total") > before[1] + 20
    assert world.read(world.topics.dead_letters) == [], "the gateway let nothing bad through"
