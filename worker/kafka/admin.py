"""Creating and describing topics, and managing the consumer group without joining it."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from kafka import (
    IsolationLevel,
    KafkaAdminClient,
    OffsetSpec,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource

from schemas.campaign import Offsets
from schemas.errors import UserError
from schemas.settings import Settings
from worker.kafka.python_support import classify_errors, offset_to_commit, open_client

_REQUEST_TIMEOUT_MS = 5_000
# Enough hexadecimal digits of Kafka's topic id to tell a topic from an earlier one of its name.
_TOPIC_ID_DIGITS = 12
_MOST_REPLICAS = 3
_NOT_A_REFUSAL = (errors.UnknownError, errors.BrokerNotAvailableError)
_SETTING_REFUSED = (
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
    errors.PolicyViolationError,
)
# By default a cluster gives a silent broker's work to the others after 9 s, or 18 s with ZooKeeper.
_FAILOVER_SECONDS = 25
_RETRY_SECONDS = 0.1
_BROKER_LOST = (
    errors.KafkaConnectionError,
    errors.KafkaTimeoutError,
    errors.LeaderNotAvailableError,
    errors.NodeNotReadyError,
    errors.NotLeaderForPartitionError,
    errors.OffsetNotAvailableError,
    errors.RequestTimedOutError,
    errors.UnknownBrokerIdError,
)
_COORDINATOR_NOT_READY = (
    errors.CoordinatorNotAvailableError,
    errors.CoordinatorLoadInProgressError,
    errors.NotCoordinatorError,
)

P = ParamSpec("P")
T = TypeVar("T")


class Topic(NamedTuple):
    name: str
    id: str
    partitions: int

    @property
    def all_partitions(self) -> list[Any]:
        return [TopicPartition(self.name, partition) for partition in range(self.partitions)]


def _retried(
    method: Callable[Concatenate["Admin", P], T],
) -> Callable[Concatenate["Admin", P], T]:
    """Classify the method's errors, and repeat it while another broker may yet take over.

    That includes a new cluster, which sets up its group coordinator only when first asked.
    """

    @wraps(method)
    def retry(admin: "Admin", /, *args: P.args, **kwargs: P.kwargs) -> T:
        deadline = time.monotonic() + _FAILOVER_SECONDS
        with classify_errors(admin.settings):
            while True:
                brokers = admin._client._manager.cluster.brokers()
                try:
                    return method(admin, *args, **kwargs)
                except (*_BROKER_LOST, *_COORDINATOR_NOT_READY) as error:
                    no_other = len(brokers) == 1 and isinstance(error, _BROKER_LOST)
                    if no_other or time.monotonic() > deadline:
                        raise
                # A client never forgets which broker was the coordinator or the controller.
                admin.close()
                time.sleep(_RETRY_SECONDS)

    return retry


class Admin:
    """It connects when it is first used, and afresh after `close`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def _client(self) -> Any:
        return open_client(KafkaAdminClient, self.settings, request_timeout_ms=_REQUEST_TIMEOUT_MS)

    def close(self) -> None:
        if client := vars(self).pop("_client", None):
            client.close()

    @_retried
    def cluster_id(self) -> str:
        return str(self._describe_cluster()["cluster_id"])

    def _describe_cluster(self) -> dict[str, Any]:
        try:
            cluster: dict[str, Any] = self._client.describe_cluster()
        except KeyError:
            # kafka-python expects a field that brokers send only from 3.7. The metadata will do
            # for those, but leaves out brokers that are down, so it is not the first choice.
            cluster = self._client._manager.run(self._client._get_cluster_metadata, [])
        return cluster

    def describe(self, names: Iterable[str]) -> dict[str, dict[str, Any]]:
        """Kafka's metadata for those of the topics that exist."""
        return self._describe_topics(list(names))

    @_retried
    def _describe_topics(self, names: list[str]) -> dict[str, dict[str, Any]]:
        found = {}
        for topic in self._client.describe_topics(names):
            error = errors.for_code(topic["error_code"])
            if error is errors.NoError and not topic.get("topic_id"):
                raise UserError("this Kafka has no topic ids: use Kafka 2.8 or later")
            if error is errors.NoError:
                found[topic["name"]] = topic
            elif error is not errors.UnknownTopicOrPartitionError:
                raise error(topic["name"])
        return found

    def topics(self, names: Iterable[str]) -> dict[str, Topic]:
        return {
            name: Topic(
                name,
                str(topic["topic_id"]).replace("-", "")[:_TOPIC_ID_DIGITS],
                len(topic["partitions"]),
            )
            for name, topic in self.describe(names).items()
        }

    @_retried
    def configs(self, name: str) -> dict[str, str]:
        """The topic's configuration, which is empty if this user may not read it."""
        reply = self._client.describe_configs([ConfigResource("TOPIC", name)], config_filter="all")
        return {key: entry["value"] for key, entry in reply["topic"][name].items()}

    def expires_before(self, topic: Topic, now: int) -> int | None:
        """Retention has taken no record from after this time. None if it does not go by age."""
        configs = self.configs(topic.name)
        retention_ms = int(configs.get("retention.ms") or -1)
        by_size = int(configs.get("retention.bytes") or -1) >= 0
        return None if retention_ms < 0 or by_size else now - retention_ms

    @_retried
    def create(
        self, name: str, partitions: int, configs: Mapping[str, str], validate_only: bool = False
    ) -> None:
        """Raises UserError if Kafka refuses. With `validate_only`, that is all that it does."""
        replicas = min(_MOST_REPLICAS, len(self._describe_cluster()["brokers"]))
        size = {"num_partitions": partitions, "replication_factor": replicas}
        in_sync = {"min.insync.replicas": str(max(1, replicas - 1))}
        # A service that fixes this setting, as MSK Serverless does, refuses a topic that gives it.
        for wanted in ({**in_sync, **configs}, configs):
            [result] = self._client.create_topics(
                {name: size | {"configs": wanted}}, validate_only=validate_only, raise_errors=False
            )["topics"]
            if (kind := errors.for_code(result["error_code"])) not in _SETTING_REFUSED:
                break
        if kind not in (errors.NoError, errors.TopicAlreadyExistsError):
            error = kind((result["error_message"] or kind.description).rstrip("."))
            if kind.retriable or kind in _NOT_A_REFUSAL:
                raise error
            raise UserError(f"Kafka refuses to create the topic {name}: {error}")
        if not validate_only:
            self._client.wait_for_topics([name])

    def delete(self, topics: Iterable[str], groups: Iterable[str]) -> None:
        with classify_errors(self.settings):
            self._client.delete_topics(list(topics), raise_errors=False)
            self._client.delete_groups(list(groups))

    def beginnings(self, *topics: Topic) -> Offsets:
        return self._offsets(topics, OffsetSpec.EARLIEST)

    def ends(self, *topics: Topic) -> Offsets:
        """The end offsets, counting the records of transactions that are still open."""
        return self._offsets(topics, OffsetSpec.LATEST)

    def readable_ends(self, *topics: Topic) -> Offsets:
        """The offsets at which a consumer must stop: before any transaction that is still open."""
        return self._offsets(topics, OffsetSpec.LATEST, IsolationLevel.READ_COMMITTED)

    def offsets_at(self, topic: Topic, epoch_ms: int) -> list[int]:
        # A partition with no record since that time answers -1, and its end is used instead. The
        # ends are read first, so that a record appended between the two requests is not skipped.
        ends = self.readable_ends(topic)[topic.id]
        found = self._offsets([topic], epoch_ms)[topic.id]
        return [end if at < 0 else min(at, end) for at, end in zip(found, ends, strict=True)]

    @_retried
    def _offsets(
        self, topics: Sequence[Topic], spec: Any, isolation: Any = IsolationLevel.READ_UNCOMMITTED
    ) -> Offsets:
        wanted = {each: spec for topic in topics for each in topic.all_partitions}
        found = self._client.list_partition_offsets(wanted, isolation)
        return {topic.id: [found[each].offset for each in topic.all_partitions] for topic in topics}

    def committed(self, *topics: Topic, group: str | None = None) -> Offsets:
        """The group's committed offsets, with zero where it has committed nothing."""
        found = self._group_offsets(group or self.settings.group)
        return {topic.id: [found.get(each, 0) for each in topic.all_partitions] for topic in topics}

    def has_committed(self, topic: Topic) -> bool:
        return any(each.topic == topic.name for each in self._group_offsets(self.settings.group))

    @_retried
    def _group_offsets(self, group: str) -> dict[Any, int]:
        found = self._client.list_group_offsets(group)[group]
        return {partition: at.offset for partition, at in found.items() if at.offset >= 0}

    @_retried
    def set_offsets(self, topic: Topic, offsets: list[int], group: str | None = None) -> None:
        """Kafka refuses this while the group has members. That is no error: it has started."""
        wanted = {
            p: offset_to_commit(n) for p, n in zip(topic.all_partitions, offsets, strict=True)
        }
        results = self._client.alter_group_offsets(group or self.settings.group, wanted)
        for error in set(results.values()) - {errors.NoError, errors.UnknownMemberIdError}:
            raise error(topic.name)

    def members(self) -> list[str]:
        """The client ids of the workers in the group."""
        return [member["client_id"] for member in self._describe_group()["members"]]

    def group_operations(self) -> set[str] | None:
        """What this user may do with the group. Kafka tells only once the group exists."""
        operations = self._describe_group().get("authorized_operations")
        return set(operations) if operations else None

    @_retried
    def _describe_group(self) -> dict[str, Any]:
        group = self.settings.group
        description: dict[str, Any] = self._client.describe_groups([group], None, True)[group]
        # Its errors come as text, such as "[Error 16] NotCoordinatorError".
        if code := re.search(r"Error (-?\d+)", description.get("error") or ""):
            error = errors.for_code(int(code[1]))
            if error is not errors.GroupIdNotFoundError:
                raise error(group)
        return description
