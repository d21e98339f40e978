"""The Kafka adapter.

Impressions, feedback, decisions and long reads go through kafka-python or confluent-kafka, as the
settings say. Everything else always uses kafka-python.
"""

from schemas.errors import UserError
from schemas.settings import Settings
from worker.kafka import python_client
from worker.kafka.python_tail import PythonTail
from worker.kafka.types import Consumer, Publisher, Tail


def open_consumer(settings: Settings, client_id: str) -> Consumer:
    if settings.kafka_client == "confluent-kafka":
        require_confluent()
        from worker.kafka.confluent_client import ConfluentConsumer

        return ConfluentConsumer(settings, client_id)
    return python_client.PythonConsumer(settings, client_id)


def try_clients(settings: Settings, client_id: str) -> None:
    """Open the worker's own clients, without sending a record or joining the group."""
    open_publisher(settings).close()
    if settings.kafka_client == "confluent-kafka":
        from worker.kafka.confluent_support import try_connecting

        try_connecting(settings, client_id)
    else:
        # kafka-python joins only when it is polled.
        open_consumer(settings, client_id).close()


def open_publisher(settings: Settings) -> Publisher:
    if settings.kafka_client == "confluent-kafka":
        require_confluent()
        from worker.kafka.confluent_client import ConfluentPublisher

        return ConfluentPublisher(settings)
    return python_client.PythonPublisher(settings)


def open_tail(settings: Settings, topic: str, partition: int, offset: int) -> Tail:
    if settings.kafka_client == "confluent-kafka":
        require_confluent()
        from worker.kafka.confluent_tail import ConfluentTail

        return ConfluentTail(settings, topic, partition, offset)
    return PythonTail(settings, topic, partition, offset)


def require_confluent() -> None:
    try:
        import confluent_kafka  # noqa: F401
    except ImportError:
        raise UserError(
            "ADBANDIT_KAFKA_CLIENT is confluent-kafka, which is not installed: "
            "install adbandit with its [confluent] extra"
        ) from None
