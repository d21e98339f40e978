"""Tokens for logging in to Kafka. All the clients of a process share one source of them."""

from functools import cache

from schemas.settings.kafka_login import KafkaLogin
from schemas.settings.tokens.msk import MskSigner
from schemas.settings.tokens.oidc import TokenEndpoint
from schemas.settings.tokens.source import Issuer, TokenSource


def token_source(login: KafkaLogin) -> TokenSource:
    """The source for a login by token, with a token in hand.

    A Kafka client that cannot get a token only times out. Asking before it is opened raises the
    real cause instead.
    """
    region = login.kafka_aws_region
    source = _shared_source(MskSigner(region) if region else TokenEndpoint.of(login))
    source.current()
    return source


@cache
def _shared_source(issuer: Issuer) -> TokenSource:
    return TokenSource(issuer)
