"""Getting and keeping tokens. tests/platform/test_token_logins.py shows them to a broker."""

import base64
import sys
import time
from contextlib import closing
from urllib.parse import parse_qsl, urlsplit

import pytest
from pydantic import SecretStr

from schemas.errors import UnavailableError, UserError
from schemas.settings import load_settings
from schemas.settings.tokens import token_source
from schemas.settings.tokens.msk import MskSigner
from schemas.settings.tokens.source import Token, TokenSource
from tests.support.token_endpoint import SigningKey, TokenEndpoint

OIDC = {
    "kafka_security_protocol": "SASL_SSL",
    "kafka_sasl_mechanism": "OAUTHBEARER",
    "kafka_oauth_token_url": "https://login.example.com/token",
    "kafka_oauth_client_id": "ads",
    "kafka_oauth_client_secret": "s3cret",
}
IAM = {
    "kafka_security_protocol": "SASL_SSL",
    "kafka_sasl_mechanism": "AWS_MSK_IAM",
    "kafka_aws_region": "eu-west-1",
}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (OIDC | {"kafka_oauth_client_secret": None}, "CLIENT_SECRET and a SASL_ value"),
        (OIDC | {"kafka_security_protocol": "SSL"}, "CLIENT_SECRET and a SASL_ value"),
        (OIDC | {"kafka_sasl_mechanism": None}, "TOKEN_URL is not used .* choose OAUTHBEARER"),
        (OIDC | {"kafka_password": "s3cret"}, "PASSWORD is not used"),
        (OIDC | {"kafka_oauth_token_url": "http://login.example.com/t"}, "only for localhost"),
        (OIDC | {"kafka_oauth_token_url": "https://ads:s3cret@example.com"}, "no user name"),
        (OIDC | {"kafka_oauth_token_url": "login.example.com/token"}, "must look like https"),
        (OIDC | {"kafka_oauth_token_url": "https://example.com:port"}, "must look like https"),
        (OIDC | {"kafka_oauth_token_url": "https://a..example.com"}, "must look like https"),
        (OIDC | {"kafka_oauth_extensions": "extension_logicalCluster=a"}, "letters only"),
        (OIDC | {"kafka_oauth_extensions": "a=1,a=2"}, "each name given once"),
        (OIDC | {"kafka_oauth_extensions": "auth=s3cret"}, "EXTENSIONS: must look like"),
        (IAM | {"kafka_aws_region": None}, "AWS_REGION and a SASL_ value"),
        (IAM | {"kafka_aws_region": "eu-west-1a"}, "such as eu-west-1"),
        (IAM | {"kafka_security_protocol": "SASL_PLAINTEXT"}, "needs .*SASL_SSL"),
        (IAM | {"kafka_oauth_scope": "kafka"}, "SCOPE is not used"),
    ],
)
def test_a_login_that_is_not_whole_is_refused_by_name(settings, words):
    with pytest.raises(UserError, match=words) as refusal:
        load_settings(**settings)
    assert "s3cret" not in str(refusal.value)


class Issuer:
    """Its tokens last 100 s, and are named by when they were made."""

    def __init__(self):
        self.now, self.failure, self.asked = 0, None, 0
        self._source = TokenSource(self, lambda: self.now)

    def issue(self):
        self.asked += 1
        if self.failure:
            raise self.failure
        return Token(SecretStr(str(self.now)), self.now + 100)

    def token_at(self, now):
        self.now = now
        return int(self._source.current().value.get_secret_value())


def test_a_token_is_kept_for_the_first_half_of_its_life():
    assert list(map(Issuer().token_at, (0, 44, 46, 90, 500))) == [0, 0, 46, 46, 500]


@pytest.mark.parametrize("failure", [UnavailableError("down"), UserError("revoked")])
def test_a_token_outlasts_a_failure_but_is_not_used_to_its_very_end(failure, caplog):
    issuer = Issuer()
    issuer.token_at(0)
    issuer.failure = failure
    assert {issuer.token_at(now) for now in range(90)} == {0}
    assert 3 < issuer.asked < 10 and caplog.text.count(f"could not be renewed: {failure}") == 1

    asked = issuer.asked
    for _ in range(100):
        with pytest.raises(type(failure), match=str(failure)):
            issuer.token_at(91)
    assert issuer.asked == asked + 1
    issuer.failure = None
    assert issuer.token_at(92) == 92


@pytest.fixture(scope="module")
def key():
    return SigningKey()


@pytest.fixture
def endpoint(key):
    with closing(TokenEndpoint(key)) as endpoint:
        yield endpoint


def token_from(endpoint, **changes):
    # Sources are kept by their settings, and a later endpoint may get the same port.
    url = {"kafka_oauth_token_url": f"{endpoint.url}?key=s3cret-{time.time_ns()}"}
    return token_source(load_settings(**OIDC | endpoint.settings() | url | changes)).current()


@pytest.mark.parametrize(("more", "seconds"), [(', "expires_in": "1000"', 900), ("", 54)])
def test_the_lifetime_may_be_text_or_missing(endpoint, more, seconds):
    endpoint.fixed_reply = 200, f'{{"access_token": "t0ken"{more}}}', {}
    began, token = time.time(), token_from(endpoint)
    assert began + seconds <= token.expires_at <= time.time() + seconds
    assert token.value.get_secret_value() == "t0ken" and "t0ken" not in repr(token)


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        ((503, "s3cret", {}), UnavailableError, "HTTP 503"),
        ((429, "", {}), UnavailableError, "HTTP 429"),
        ((200, '{"access_token": "s3cret', {"Content-Length": 99}), UnavailableError, "no whole"),
        ((400, '{"error": "invalid_scope"}', {}), UserError, "OAUTH_SCOPE"),
        ((401, '{"error": "s3cret"}', {}), UserError, "HTTP 401.*CLIENT_SECRET"),
        ((404, "", {}), UserError, "HTTP 404.*TOKEN_URL"),
        ((302, "", {"Location": "/elsewhere"}), UserError, "HTTP 302.*TOKEN_URL"),
        ((200, "<html>s3cret</html>", {}), UserError, "no usable token"),
        ((200, '{"access_token": "s3cret\\u0001"}', {}), UserError, "no usable token"),
    ],
)
def test_a_reply_with_no_token_is_an_outage_or_a_mistake(endpoint, reply, kind, words):
    endpoint.fixed_reply = reply
    with pytest.raises(kind, match=words) as failure:
        token_from(endpoint)
    assert endpoint.url in str(failure.value) and "s3cret" not in str(failure.value)


def test_an_endpoint_that_does_not_listen_is_an_outage(endpoint):
    endpoint.close()
    with pytest.raises(UnavailableError, match="refused"):
        token_from(endpoint)


def test_a_ca_file_with_no_certificate_is_named(endpoint):
    endpoint.url = endpoint.url.replace("http", "https")
    with pytest.raises(UserError, match="OAUTH_CA_FILE: must hold"):
        token_from(endpoint, kafka_oauth_ca_file=__file__)


def test_an_iam_token_is_a_signed_request_to_connect(made_up_aws):
    token = token_source(load_settings(**IAM)).current()
    url = urlsplit(base64.urlsafe_b64decode(token.value.get_secret_value() + "==").decode())
    query = dict(parse_qsl(url.query))
    assert query["Action"] == "kafka-cluster:Connect" and query["X-Amz-Signature"]
    assert query["X-Amz-Credential"].startswith("MADEUP/")
    assert query["X-Amz-Credential"].endswith("/eu-west-1/kafka-cluster/aws4_request")
    assert 600 < token.expires_at - time.time() < 900


@pytest.mark.parametrize(
    ("missing", "words"),
    [("AWS_ACCESS_KEY_ID", "found no AWS credentials"), ("AWS_SECRET_ACCESS_KEY", "Partial")],
)
def test_missing_aws_credentials_are_named(made_up_aws, monkeypatch, missing, words):
    monkeypatch.delenv(missing)
    with pytest.raises(UserError, match=words):
        MskSigner("eu-west-1").issue()


def test_without_the_signer_the_extra_is_named(made_up_aws, monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(UserError, match=r"\[msk\] extra"):
        MskSigner("eu-west-1").issue()
