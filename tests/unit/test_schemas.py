from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from schemas.campaign import Campaign, Terms
from schemas.documents import documents
from schemas.errors import UserError, explain
from schemas.printing import printable
from schemas.settings import Settings, load_settings
from schemas.times import format_duration, parse_duration
from tests.support.servers import ROOT
from worker.store.keys import keys_with_draft


def test_generated_documents_are_current():
    on_disk = {path.name: path.read_text() for path in (ROOT / "docs/schemas").iterdir()}
    assert on_disk == documents(), "run `make schemas`"


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    assert [name for name in Settings.model_fields if f"ADBANDIT_{name.upper()}`" not in page] == []


@given(st.integers(1, 10**10))
def test_durations_survive_being_written(ms):
    assert parse_duration(format_duration(ms)) == ms


def test_durations():
    assert [parse_duration(text) for text in ("250ms", "1.5s", "1h30m")] == [250, 1500, 5_400_000]


@pytest.mark.parametrize(
    "terms",
    [
        {"arms": []},
        {"arms": [f"{n}{'語' * 190}" for n in range(2000)]},
        {"arms": ["A", "A"]},
        {"window": 30},
        {"window": "31d"},
        {"max_age": "0s"},
        {"holdout": 5},
        {"holdout": float("nan")},
        {"paused": ["Z"]},
        {"policy": "greedy"},
    ],
)
def test_bad_terms_name_their_field(terms):
    with pytest.raises(ValidationError, match=next(iter(terms))):
        Terms(**{"arms": ["A"]} | terms)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"arms": []}, "arms: must list at least 1"),
        (
            {"arms": list(range(2001))},
            "arms: must list at most 2000 that are not removed, paused ones included",
        ),
        ({"arms": "hunter2"}, "arms: must be a list, in square brackets"),
        ({"holdout": 5}, "holdout: must be at most 1"),
        ({"holdout": -0.1}, "holdout: must be at least 0"),
        ({"holdout": "hunter2"}, "holdout: must be a number"),
        ({"window": "31d"}, "window: must be between 1ms and 30d"),
        ({"paused": ["{x}"]}, "paused: '{x}' is not one of the arms"),
        ({"context": ["device"]}, "context: must be a table of keys and values"),
        ({"context": dict.fromkeys(range(33), "category")}, "context: must list at most 32"),
        (
            {"context": {"age": "hunter2"}},
            'context.age: must be "category", or the edges of a number, such as [18, 25, 35]',
        ),
        (
            {"context": {"geo": {"country": "category"}}},
            "context.geo: must not be a table; put a name that has a dot in quotes",
        ),
        *(
            (
                {"context": {"age": edges}},
                "context.age: needs 1 to 31 edges, each above the one before",
            )
            for edges in ([], [2, 1], [1, 1], range(32))
        ),
        *(
            (
                {"context": {"os": edges}},
                'context.os: must list finite numbers. For a category, write "category"',
            )
            for edges in (["hunter2"], [True], [float("inf")], [float("nan")])
        ),
        (
            {"context": {"segment": "category"}},
            "context: segment needs no declaring: send it in the field `segment`",
        ),
        ({"windw": "hunter2"}, "windw: is not a known key; check its spelling"),
        (
            {"policy": "hunter2"},
            "policy: must be 'adaptive', 'thompson', 'ucb', 'kl-ucb' or 'uniform'",
        ),
    ],
)
def test_limits_are_refused_in_plain_words(terms, message):
    with pytest.raises(ValidationError) as raised:
        Terms(**{"arms": ["A"]} | terms)
    assert explain(raised.value) == message


def test_an_error_without_words_of_our_own_does_not_borrow_any():
    with pytest.raises(ValidationError) as raised:
        TypeAdapter(UUID).validate_python("hunter2")
    assert explain(raised.value) == "is not valid"


def test_a_stored_definition_keeps_the_outer_spaces_of_its_names():
    stored = Campaign.model_validate_json('{"name": " a ", "arms": ["A", "A "], "generation": 1}')
    assert (stored.name, stored.revised().arms) == (" a ", ["A", "A "])


names = st.text(alphabet="a{}:%7BDshown", min_size=1)


@given(names, names)
def test_no_name_reaches_another_campaigns_keys(one, other):
    keys = [set(keys_with_draft("ns", name)) for name in (one, other)]
    assert one == other or not keys[0] & keys[1]
    assert len({key[key.index("{") : key.index("}")] for key in keys[0]}) == 1, "one Cluster slot"


def test_control_characters_are_spelled_out():
    assert printable("Café \x1b[2J\n\u202e") == r"Café \x1b[2J\n\u202e"


def test_a_flag_beats_the_environment_which_beats_a_secret_file(monkeypatch, tmp_path):
    for name in ("ADBANDIT_REDIS_PASSWORD", "ADBANDIT_NAMESPACE"):
        (tmp_path / name).write_text("from-file\n")
    monkeypatch.setenv("ADBANDIT_SECRETS_DIR", str(tmp_path))
    monkeypatch.setenv("ADBANDIT_NAMESPACE", "from-env")
    assert load_settings().redis_password.get_secret_value() == "from-file"
    assert load_settings().topics.dead_letters == "from-env.dead-letters"
    assert load_settings(namespace="from-flag").namespace == "from-flag"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("REDIS_URL", "localhost:6379", "ADBANDIT_REDIS_URL: must look like"),
        ("REDIS_URL", "redis://me:hunter2/x@host", "percent-encoded"),
        ("REDIS_URL", "redis://me:12#hunter2@host", "percent-encoded"),
        ("REDIS_URL", "redis+sentinel://:hunter2@a,b", "26379/service"),
        ("REDIS_URL", "redis+sentinel://me:12/hunter2@a/ads", "percent-encoded"),
        ("REDIS_URL", "redis+sentinel://me:12/hunter2?x@a/ads", "percent-encoded"),
        ("REDIS_URL", "redis+sentinel://:hunter2@a,,b/ads", "26379/service"),
        ("REDIS_URL", "redis+sentinel://:hunter2@a:70000/ads", "26379/service"),
        ("REDIS_URL", "sentinel://:hunter2@a/ads", "redis.sentinel://user"),
        ("KAFKA_BOOTSTRAP_SERVERS", "kafka://me:hunter2@host", "host:port"),
        ("KAFKA_OPTIONS", "{hunter2", "ADBANDIT_KAFKA_OPTIONS: must be a JSON object"),
        ("KAFKA_OPTIONS", '{"enable_auto_commit": true}', "guarantees"),
        ("CONFLUENT_OPTIONS", '{"acks": 0, "sasl.password": "hunter2"}', "guarantees"),
        ("KAFKA_PASSWORD", "hunter2", "go together"),
        ("IMPRESSION_FIELDS", '{"id": "a"}', "impression_id"),
        ("FEEDBACK_TOPIC", "adbandit.impressions", "five different names"),
        ("NAMESPACE", "a{b}", "ADBANDIT_NAMESPACE: must be 1 to 200 letters, digits"),
        ("PARTITIONS", "0", "ADBANDIT_PARTITIONS: must be at least 1$"),
        ("HTTP_PORT", "70000", "ADBANDIT_HTTP_PORT: must be at most 65535$"),
        ("HTTP_PORT", "hunter2", "ADBANDIT_HTTP_PORT: must be a whole number$"),
        ("CREATE_TOPICS", "hunter2", "must be true or false$"),
        ("KAFKA_CA_FILE", "hunter2", "must name a file that exists$"),
        ("START_FROM", "yesterday", "earliest"),
    ],
)
def test_a_wrong_setting_gets_one_line_and_no_secret(monkeypatch, name, value, message):
    monkeypatch.setenv(f"ADBANDIT_{name}", value)
    with pytest.raises(UserError, match=message) as raised:
        load_settings()
    assert "hunter2" not in str(raised.value) and "\n" not in str(raised.value)


def test_a_sentinel_url_is_printed_without_its_passwords():
    url = "rediss+sentinel://me:hunter2@a:1,[::1]:2,c/my%20ads/3?sentinel_password=hunter2"
    settings = load_settings(redis_url=url)
    assert settings.redis_sentinels[:2] == ([("a", 1), ("::1", 2), ("c", 26379)], "my ads")
    assert settings.redis_address == "a:1,[::1]:2,c/my%20ads"
    assert "hunter2" not in repr(settings) + repr(settings.redis_sentinels)
