"""Opening confluent-kafka's clients, and reading their messages and errors."""

import logging
from collections.abc import Callable
from contextlib import closing
from itertools import compress, filterfalse
from operator import itemgetter
from typing import Any

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException, Message

from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from schemas.settings.tokens import token_source
from worker.kafka import types
from worker.kafka.types import Record, new_record

REQUEST_TIMEOUT_SECONDS = 5
USER_MUST_FIX = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INVALID_RECORD,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.TOPIC_EXCEPTION,
}
# librdkafka decompresses all that it fetches at once, and long lists of eligible ads shrink to a
# thousandth. A broker still sends one whole batch of a producer's, if that is larger than this.
_FETCH_BYTES = 32 * 1024
PREFETCH = {
    "fetch.max.bytes": _FETCH_BYTES,
    "queued.min.messages": types.MAX_BATCH,
    "queued.max.messages.kbytes": 2 * types.MAX_BATCH_BYTES // 1000,
    "fetch.queue.backoff.ms": 5,
}
"""The options that limit how much a consumer holds before it is polled."""
_MESSAGES_PER_CHECK = 100


def open_client(kind: Any, settings: Settings, own: dict[str, Any]) -> Any:
    password = settings.kafka_password
    options = {
        "bootstrap.servers": settings.kafka_bootstrap_servers,
        "security.protocol": settings.kafka_security_protocol,
        "sasl.mechanism": settings.sasl_mechanism,
        "oauth_cb": _token_callback(settings) if settings.logs_in_by_token else None,
        "sasl.username": settings.kafka_username,
        "sasl.password": password and password.get_secret_value(),
        "ssl.ca.location": settings.kafka_ca_file,
        "ssl.certificate.location": settings.kafka_cert_file,
        "ssl.key.location": settings.kafka_key_file,
        "allow.auto.create.topics": False,
        "socket.nagle.disable": True,
        # By default a request to a frozen broker holds up those behind it for a minute.
        "socket.timeout.ms": 10_000,
        "socket.connection.setup.timeout.ms": 5_000,
        "reconnect.backoff.max.ms": 1000,
        "topic.metadata.refresh.interval.ms": 10_000,
        "logger": logging.getLogger("kafka.confluent"),
        **own,
        **settings.confluent_options,
    }
    if kind is Consumer:
        # It does not limit what a consumer reads, but librdkafka refuses a smaller fetch size.
        options["message.max.bytes"] = _FETCH_BYTES
    try:
        return kind({name: value for name, value in options.items() if value is not None})
    except KafkaException as error:
        # The constructor waits for its first token, and gives up with this code.
        if error.args[0].code() == KafkaError.SASL_AUTHENTICATION_FAILED:
            raise classify(error.args[0], settings) from None
        raise UserError(f"ADBANDIT_CONFLUENT_OPTIONS: {error.args[0].str()}") from None


def _token_callback(settings: Settings) -> Callable[[str], tuple[str, float, str, dict[str, str]]]:
    """confluent-kafka calls it on a thread of its own, even for a client that nobody polls."""
    source, extensions = token_source(settings), settings.sasl_extensions

    def current(_config: str) -> tuple[str, float, str, dict[str, str]]:
        value, expires_at = source.current()
        # librdkafka wants a principal's name too, but does not send it.
        return value.get_secret_value(), expires_at, "adbandit", extensions

    return current


def classify(error: Any, settings: Settings) -> Exception:
    where = f"Kafka at {settings.kafka_bootstrap_servers}"
    if error.code() in USER_MUST_FIX:
        return UserError(f"{where}: {error.str()}")
    return UnavailableError(f"{where} is unavailable: {error.str()}")


def next_messages(consumer: Any, seconds: float) -> list[Any]:
    """The first one, and those that are there already. consume() alone would wait for more."""
    first = consumer.poll(seconds)
    return [] if first is None else [first, *waiting_messages(consumer)]


def waiting_messages(consumer: Any) -> list[Any]:
    """Up to about one batch of those that the consumer has fetched."""
    messages, size = list[Any](), 0
    while len(messages) < types.MAX_BATCH - _MESSAGES_PER_CHECK and size < types.MAX_BATCH_BYTES:
        messages += (some := consumer.consume(_MESSAGES_PER_CHECK, 0))
        if len(some) < _MESSAGES_PER_CHECK:
            break
        size += sum(map(len, some)) + sum(map(len, filter(None, map(Message.key, some))))
    return messages


def records_and_events(messages: list[Any]) -> tuple[list[Record], list[Any]]:
    events = list(compress(messages, map(Message.error, messages)))
    if events:
        messages = list(filterfalse(Message.error, messages))
    # Going by column keeps the loops over the messages inside the interpreter's own functions.
    columns = zip(
        map(Message.topic, messages),
        map(Message.partition, messages),
        map(Message.offset, messages),
        map(itemgetter(1), map(Message.timestamp, messages)),
        map(Message.key, messages),
        map(Message.value, messages),
        strict=True,
    )
    return list(map(new_record, columns)), events


def try_connecting(settings: Settings, client_id: str) -> None:
    """With a consumer that does not subscribe, since librdkafka would join the group at that."""
    causes: list[Any] = []
    own = {
        "client.id": client_id,
        "group.id": settings.group,
        "enable.auto.commit": False,
        "session.timeout.ms": types.SESSION_TIMEOUT_MS,
        "heartbeat.interval.ms": types.HEARTBEAT_MS,
        "error_cb": causes.append,
    }
    with closing(open_client(confluent_kafka.Consumer, settings, own)) as consumer:
        try:
            consumer.list_topics(settings.topics.impressions, timeout=REQUEST_TIMEOUT_SECONDS)
        except KafkaException as error:
            # The reason comes only through the callback.
            consumer.poll(0)
            cause = (causes or error.args)[0].str()
            raise UnavailableError(f"confluent-kafka cannot connect: {cause}") from None
