"""What is asked of the registry, and what each of its answers is taken to mean."""

import json
import random
import ssl
import sys
from contextlib import closing, suppress
from functools import partial

import pytest
import trustme

from schemas.errors import UnavailableError, UserError
from schemas.reading.fields import BadRecordError
from schemas.registry import client
from schemas.registry.cache import ASK_AGAIN_SECONDS, MOST_MISSES, Decoder, SchemaCache
from schemas.settings import load_settings
from tests.support.ports import free_port
from tests.support.registries import FakeRegistry, frame, record_schema

SCHEMA = record_schema("Request", impression_id="string", campaign="string")
EVENT = {"impression_id": "i-1", "campaign": "spring"}


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ((401, {"error_code": 401}), "401: check ADBANDIT_SCHEMA_REGISTRY_USERNAME"),
        ((403, {"error_code": 40301}), "403: allow this user"),
        ((403, {"error_code": 403}), "403: allow this user"),
        ((403, b"<h1>Forbidden</h1>"), "403: allow this user"),
        ((404, {"error_code": 404}), "404: check that ADBANDIT_SCHEMA_REGISTRY_URL"),
        ((404, b"<h1>Not found</h1>"), "404: check that"),
        ((302, b""), "302: check that"),
        ((200, b"<h1>Log in</h1>"), "200: check that"),
        ((200, {"status": "up"}), "is no schema registry"),
        ((429, b""), "is not working"),
        ((500, {"error_code": 40403}), "is not working"),
        ("hang", "cannot be reached: timed out"),
    ],
    ids=str,
)
def test_a_failure_of_the_registry_is_no_bad_record(registry, reader, monkeypatch, failure, words):
    if failure == "hang":
        monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.5)
    value, registry.failure = registry.avro(SCHEMA)(EVENT), failure
    with pytest.raises(UnavailableError, match=words):
        reader().impression(value)
    registry.failure = None
    if failure != "hang":
        assert reader().impression(value) == EVENT


def test_a_known_schema_and_plain_json_need_no_registry(registry, reader):
    value = registry.avro(SCHEMA)(EVENT)
    reader().impression(value)
    registry.failure = 503, b""
    assert reader().impression(value) == reader().impression(json.dumps(EVENT).encode()) == EVENT
    assert len(registry.requests) == 1


def test_the_next_address_stands_in(registry, reader):
    both = f"http://127.0.0.1:{free_port()}, {registry.url}/"
    assert reader(schema_registry_url=both).impression(registry.avro(SCHEMA)(EVENT)) == EVENT


def test_what_the_registry_lacks_is_a_bad_record(registry, reader):
    for value, detail in {
        frame(77) + json.dumps(EVENT).encode(): "has no schema 77",
        frame(2**32 - 1): "has no schema 4294967295",
        registry.register(["Gone"], references=["Gone"]): "refers to version 1 of 'Gone'",
    }.items():
        with pytest.raises(BadRecordError, match=detail) as raised:
            reader().feedback(value)
        assert raised.value.reason == "unknown_schema"


def test_framed_json_is_read_and_stamped_without_a_new_field(registry, reader):
    value = registry.register("{}", "JSON", references=["unread"]) + json.dumps(EVENT).encode()
    assert reader().impression(value) == reader(schema_registry_url=None).impression(value) == EVENT
    stamp = partial(reader().parser.stamped, reader().topics.impressions)
    stamped = stamp(stamp(value, 1000), 2000)
    assert json.loads(stamped[5:]) == EVENT
    assert reader().impression(stamped) == EVENT | {"adbandit_first_appended_ms": 1000}


class Asked(list):
    """A cache with a clock that stands still, over a registry that has the ids in `known`."""

    def __init__(self, *known):
        self.now, self.known = 0.0, set(known)
        self.cache = SchemaCache(self._load, lambda: self.now)

    def _load(self, id_):
        self.append(id_)
        return Decoder(bytes, True) if id_ in self.known else None

    def finds(self, id_):
        self.cache.learn([frame(id_)])
        with suppress(BadRecordError):
            return bool(self.cache.decoder(frame(id_)))
        return False


def test_a_missing_id_is_asked_about_seldom_and_found_once_it_is_registered():
    asked = Asked()
    for _ in range(3 * MOST_MISSES):
        assert not any(asked.finds(7) for _ in range(50))
        asked.now += ASK_AGAIN_SECONDS
    assert len(asked) == 3 * MOST_MISSES
    asked.known = {7, 8}
    assert asked.finds(7) and asked.finds(8)


def test_a_flood_of_junk_ids_is_not_passed_on_and_hides_no_real_schema():
    asked, rng = Asked(100_001), random.Random(0)
    assert not any(asked.finds(rng.getrandbits(32)) for _ in range(5000))
    assert len(asked) <= 4 * MOST_MISSES
    assert asked.finds(100_001)


def test_in_a_flood_of_like_ids_the_commonest_is_asked_first_and_the_rest_later():
    asked = Asked(5000, 6000)
    asked.cache.learn(map(frame, [*range(1000, 4000), 5000, 5000]))
    assert (len(asked), asked.finds(5000)) == (MOST_MISSES + 1, True)
    with pytest.raises(BadRecordError, match="was not looked up"):
        asked.cache.decoder(frame(6000))
    asked.now += ASK_AGAIN_SECONDS
    assert asked.finds(6000)


def test_tls_with_a_login_and_a_client_certificate(reader, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    ours = authority.issue_cert("worker")
    pems = {"ca": authority.cert_pem, "cert": ours.cert_chain_pems[0], "key": ours.private_key_pem}
    for name, pem in pems.items():
        pem.write_to_path(tmp_path / name)
    ca = {"schema_registry_ca_file": tmp_path / "ca"}
    files = {f"schema_registry_{name}_file": tmp_path / name for name in pems}
    login = {"schema_registry_username": "kim", "schema_registry_password": "hun/ter2"}

    with closing(FakeRegistry(tls, "kim:hun/ter2")) as registry:
        value = registry.avro(SCHEMA)(EVENT)

        def read(userinfo="", **settings):
            url = registry.url.replace("//", f"//{userinfo}")
            return reader(schema_registry_url=url, **settings).impression(value)

        assert read(**files, **login) == read("kim:hun%2Fter2@", **files) == EVENT
        assert read("kim@", **files, schema_registry_password="hun/ter2") == EVENT
        for userinfo, settings, words in [
            ("", login, "certificate verify failed"),
            ("", login | ca, "cannot be reached"),
            ("kim:wrong-ter2@", files, "401"),
        ]:
            with pytest.raises(UnavailableError, match=words) as raised:
                read(userinfo, **settings)
            assert "ter2" not in str(raised.value) and "Basic" not in str(raised.value)
        for name in ("ca", "cert"):
            with pytest.raises(UserError, match=f"{name.upper()}_FILE"):
                read(**files | {f"schema_registry_{name}_file": tmp_path / "key"})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": "registry:8081"}, "URL: must look like"),
        ({"url": "https://kim:hunter2/x@registry"}, "percent-encoded"),
        ({"url": "https://kim:12#hunter2@registry"}, "percent-encoded"),
        ({"url": "https://kim:hunter2,x@registry"}, "percent-encoded"),
        ({"url": "https://registry", "password": "hunter2"}, "go together"),
        ({"url": "https://registry", "key_file": __file__}, "needs"),
    ],
)
def test_bad_settings_are_named_without_the_password(settings, words):
    with pytest.raises(UserError, match=words) as raised:
        load_settings(**{f"schema_registry_{name}": value for name, value in settings.items()})
    assert "hunter2" not in str(raised.value)


def test_the_password_can_come_from_a_file(tmp_path, monkeypatch):
    (tmp_path / "ADBANDIT_SCHEMA_REGISTRY_PASSWORD").write_text("hunter2\n")
    monkeypatch.setenv("ADBANDIT_SECRETS_DIR", str(tmp_path))
    settings = load_settings(schema_registry_url="https://kim@registry")
    assert settings.schema_registry_login == ("kim", "hunter2")
    assert "hunter2" not in repr(settings)


def test_a_missing_extra_is_named(reader, monkeypatch):
    monkeypatch.delitem(sys.modules, "schemas.registry.client")
    monkeypatch.setitem(sys.modules, "httpx", None)
    with pytest.raises(UserError, match=r"needs httpx.*\[registry\] extra"):
        reader()
