"""Events as people really send them, from tests/inputs, each under a campaign of its own."""

import json
import re
import time

from tests.support.servers import ROOT

INPUTS = ROOT / "tests/inputs"


def lines(name, campaign):
    text = (INPUTS / name).read_bytes().replace(b'"c"', json.dumps(campaign).encode())
    return [text] if name.endswith(".bin") else text.splitlines()


def test_feedback_gets_its_right_result(world):
    expected = {
        "no-click": {"skipped": 2},
        "other-word": {},
        "future-clock": {"credited": 1, "time_replaced": 1},
        "base64": {},
    }
    world.start_worker()
    for name in expected:
        world.create(name)
        world.impress("i-1", "i-2", campaign=name)
    world.create("timestamps")
    world.create("float-id")
    impression, click = lines("float-id.impression-then-feedback.jsonl", "float-id")
    world.send(world.topics.impressions, impression)
    world.decide(*(f"i-{n}" for n in range(1, 11)), campaign="timestamps")

    for name in expected:
        world.send(world.topics.feedback, *lines(f"{name}.feedback.jsonl", name))
    present = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime()).encode()
    for line in lines("timestamps.feedback.jsonl", "timestamps"):
        line = line.replace(b"1798756896", b"%d" % (time.time() - 1))
        line = re.sub(rb"2026-12-31.22:41:36(\.123(?=\+))?", present, line)
        world.send(world.topics.feedback, line)
    world.send(world.topics.feedback, click)
    world.settle()

    expected |= {"timestamps": {"credited": 10, "time_replaced": 6}, "float-id": {"credited": 1}}
    assert {name: world.outcomes(name) for name in expected} == expected
    assert world.json("audit", " timestamps ")["clicks"] == 10
    stats = world.run("stats").stdout
    assert "2 invalid_field" in stats and "Timed by arrival: 6" in stats

    ambiguous, nameless = sorted(
        world.records(world.topics.dead_letters), key=lambda record: b"map type" not in record.value
    )
    assert '{"type": "event"}' in json.loads(ambiguous.value)["detail"]
    manual = {}
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/integration.md").read_text(), re.S)[1],
        manual,
    )
    assert [manual["original_value"](nameless.value)] == lines("base64.feedback.jsonl", "c")


def test_a_type_under_a_dotted_key(make_world):
    paths = {"type": "event.type", "impression_id": "id", "campaign": "campaign"}
    world = make_world(feedback_fields={ours: f"payload.{path}" for ours, path in paths.items()})
    world.create()
    world.start_worker()
    world.decide("i-1")
    world.send(world.topics.feedback, *lines("dotted-key.feedback.jsonl", "spring"))
    world.settle()
    assert world.outcomes() == {"skipped": 1}


def test_impressions_get_their_decisions_and_mistakes_their_warnings(world):
    names = ["bom.impression.bin", "registry-framed.impression.bin"]
    names += ["boolean-segment.impression.jsonl", "fixed-id.impression.jsonl"]
    world.start_worker()
    for name in names:
        world.create(name)
        world.send(world.topics.impressions, *lines(name, name) * (2000 if "fixed" in name else 1))
    # The schema's id has the byte of an opening brace, which a retry must leave alone.
    world.send(world.topics.impressions, b'\0\0\0\0{{"impression_id": 1, "campaign": "spring"}')
    world.settle()
    world.create()
    assert world.json("stats")["dead_letters"] == {"unknown_campaign": 1}
    assert world.json("dead-letters", "retry")["sent_back"] == 1
    world.decide(*range(2, 21))
    world.click(*range(1, 21), campaign=names[0])
    world.settle()

    stats = world.json("stats")
    reports = {report["campaign"]: report for report in stats["campaigns"]}
    assert [reports[name]["shown"] for name in [*names, "spring"]] == [1, 1, 1, 1, 20]
    assert reports[names[2]]["segments"][0]["segment"] == "true"
    assert reports[names[3]]["repeated"] == 1999
    assert "Most impressions repeat an id" in reports[names[3]]["warnings"][0]
    assert stats["dead_letters"] == {}
    [warning] = world.json("stats", "spring ")["warnings"]
    assert f"'{names[0]}' has unmatched clicks while 'spring' has no clicks" in warning
