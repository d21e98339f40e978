"""Opening kafka-python's clients, and telling errors to wait out from errors to fix."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, errors
from kafka.net.compat import KafkaNetClient

from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from schemas.settings.kafka_options import kafka_python_options
from worker.kafka import python_patches  # noqa: F401
from worker.kafka.types import MAX_BATCH_BYTES, Record, new_record

_LOGIN_REFUSED = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
_CAUSES = (errors.KafkaConnectionError, *_LOGIN_REFUSED)
_NO_LEADER_EPOCH = -1
# The clients have no option for these. By default they wait 10 to 30 s for a frozen broker before
# they ask who leads its partitions now.
_CONNECT_TIMEOUTS = {
    "socket_connection_setup_timeout_ms": 3_000,
    "socket_connection_setup_timeout_max_ms": 5_000,
}
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"
_DENIED = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)
_REFUSED = (
    errors.InvalidRecordError,
    errors.InvalidTopicError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.RecordListTooLargeError,
)


class _ConnectionFailures(logging.Handler):
    """Takes from kafka-python's log the reason why a client could not connect.

    The client itself always raises a timeout, even for a wrong password.
    """

    cause: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            # Keep a refused login or certificate: the closed sockets after it explain less.
            if isinstance(argument, _CAUSES) and not _is_refusal(self.cause):
                self.cause = argument


def _is_refusal(error: Exception | None) -> bool:
    return isinstance(error, _LOGIN_REFUSED) or _UNTRUSTED in str(error)


_connection_failures = _ConnectionFailures()
_manager_log = logging.getLogger("kafka.net.manager")
_manager_log.addHandler(_connection_failures)
_manager_log.setLevel(logging.WARNING)
_manager_log.propagate = False


@contextmanager
def classify_errors(settings: Settings) -> Iterator[None]:
    """Raise UserError for what someone must fix, and UnavailableError for what may pass."""
    where = f"Kafka at {settings.kafka_bootstrap_servers}"
    try:
        yield
    except _LOGIN_REFUSED:
        login = "token, its extensions" if settings.logs_in_by_token else "user name, password"
        raise UserError(f"{where} refused the {login} or SASL mechanism") from None
    except _DENIED as error:
        raise UserError(f"{where} denies a permission: {error}") from None
    except _REFUSED as error:
        raise UserError(f"{where}: {error}") from None
    except (errors.KafkaError, OSError) as error:
        if _UNTRUSTED in str(error):
            advice = "check the host name and ADBANDIT_KAFKA_CA_FILE"
            raise UserError(f"{where} has a certificate that is not trusted: {advice}") from None
        raise UnavailableError(f"{where} is unavailable: {error}") from None


def _require_usable_options(settings: Settings) -> None:
    """Every command opens a kafka-python client first, so both clients' options are checked."""
    known = {
        name
        for client in (KafkaConsumer, KafkaProducer, KafkaAdminClient)
        for name in client.DEFAULT_CONFIG
    }
    if unknown := settings.kafka_options.keys() - known:
        raise UserError(f"ADBANDIT_KAFKA_OPTIONS: kafka-python has no option {min(unknown)!r}")
    if "partition_assignment_strategy" in settings.kafka_options:
        raise UserError(
            "ADBANDIT_KAFKA_OPTIONS: partition_assignment_strategy cannot be set for kafka-python. "
            "For cooperative-sticky, use confluent-kafka"
        )
    if str(settings.confluent_options.get("group.protocol", "classic")).lower() != "classic":
        raise UserError(
            "ADBANDIT_CONFLUENT_OPTIONS: group.protocol must be classic, because a repair waits "
            "for the group's members and can list only those of a classic group"
        )


def open_client(kind: Any, settings: Settings, **own: Any) -> Any:
    _require_usable_options(settings)
    networks = []

    def open_network(**config: Any) -> Any:
        networks.append(KafkaNetClient(**config, **_CONNECT_TIMEOUTS))
        # kafka-python accepts this option, but does not pass it on to its metadata requests.
        networks[-1].cluster.config["allow_auto_create_topics"] = False
        return networks[-1]

    if kind is KafkaConsumer:
        own["fetch_max_bytes"] = MAX_BATCH_BYTES
    options = kafka_python_options(settings, kind.DEFAULT_CONFIG, kafka_client=open_network, **own)
    _connection_failures.cause = None
    with classify_errors(settings):
        try:
            return kind(**options)
        except errors.KafkaTimeoutError as timeout:
            # A constructor that fails leaves its thread and sockets open, so each retry would
            # leak some.
            for network in networks:
                network.close()
            raise _connection_failures.cause or timeout from None
        except (TypeError, ValueError, ssl.SSLError) as error:
            raise UserError(f"a Kafka option or TLS file is wrong: {error}") from None


def offset_to_commit(offset: int) -> Any:
    return OffsetAndMetadata(offset, "", _NO_LEADER_EPOCH)


def as_records(polled: dict[Any, list[Any]]) -> list[Record]:
    return [
        new_record((m.topic, m.partition, m.offset, m.timestamp, m.key, m.value))
        for messages in polled.values()
        for m in messages
    ]
