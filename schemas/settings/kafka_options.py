"""Settings as kafka-python options, for the worker and for outsiders such as the producer."""

from collections.abc import Container
from typing import Any

from kafka.errors import KafkaConnectionError
from kafka.net.sasl.oauth import AbstractTokenProvider

from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from schemas.settings.tokens import token_source


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: Settings) -> None:
        self._source, self._extensions = token_source(settings), settings.sasl_extensions

    def token(self) -> str:
        try:
            return self._source.current().value.get_secret_value()
        except (UserError, UnavailableError) as error:
            # This runs on kafka-python's I/O thread, which retries only after errors of its own.
            raise KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions


def kafka_python_options(
    settings: Settings, accepted: Container[str], **own: Any
) -> dict[str, Any]:
    """Options for one client, which takes those in `accepted`. The user's come last, and win."""
    password = settings.kafka_password
    options = {
        "bootstrap_servers": settings.kafka_bootstrap_servers.split(","),
        "bootstrap_timeout_ms": 5_000,
        "request_timeout_ms": 15_000,
        "reconnect_backoff_max_ms": 1_000,
        "metadata_max_age_ms": 10_000,
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
        "security_protocol": settings.kafka_security_protocol,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_oauth_token_provider": _TokenProvider(settings)
        if settings.logs_in_by_token
        else None,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": password and password.get_secret_value(),
        "ssl_cafile": settings.kafka_ca_file and str(settings.kafka_ca_file),
        "ssl_certfile": settings.kafka_cert_file and str(settings.kafka_cert_file),
        "ssl_keyfile": settings.kafka_key_file and str(settings.kafka_key_file),
        **own,
        **settings.kafka_options,
    }
    return {name: value for name, value in options.items() if name in accepted}
