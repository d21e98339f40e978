"""Settings, read from ADBANDIT_* variables and secret files."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from schemas.errors import UserError, explain
from schemas.reading.event_format import EventFormat, Words
from schemas.registry.settings import RegistrySettings
from schemas.settings.gateway import GatewaySettings
from schemas.settings.kafka_login import KafkaLogin
from schemas.times import parse_duration

ENV_PREFIX = "ADBANDIT_"

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]

# In the spelling of both clients, with dots read as underscores.
_OPTIONS_THAT_BREAK_GUARANTEES = {
    "acks",
    "allow_auto_create_topics",
    "auto_commit_enable",
    "auto_offset_reset",
    "client_id",
    "delivery_report_only_error",
    "enable_auto_commit",
    "enable_auto_offset_store",
    "enable_idempotence",
    "enable_partition_eof",
    "group_id",
    "group_instance_id",
    "isolation_level",
    "key_deserializer",
    "key_serializer",
    "partitioner",
    "request_required_acks",
    "transactional_id",
    "value_deserializer",
    "value_serializer",
}


Address = tuple[str, int]

_SENTINEL_PORT = 26379
_HOST_AND_PORT = r"(?:([\w.-]+)|\[([\w:.%]+)\])(?::(\d{1,5}))?"
# urlsplit cannot read a list of hosts.
_SENTINEL_URL = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<service>[^/?#@]+)(?P<rest>(/\d*)?(\?[^#@]*)?)"
)


class SentinelUrl(NamedTuple):
    addresses: list[Address]
    service: str
    primary_url: SecretStr
    """The URL of the primary, but for its host."""
    printable: str


def _sentinel_url(url: str) -> SentinelUrl | None:
    """None if it is meant as another kind of URL."""
    if "sentinel" not in url.partition(":")[0]:
        return None
    parts = _SENTINEL_URL.fullmatch(url)
    hosts = [re.fullmatch(_HOST_AND_PORT, h) for h in parts["hosts"].split(",")] if parts else []
    addresses = [(h[1] or h[2], int(h[3] or _SENTINEL_PORT)) for h in hosts if h]
    if not parts or len(addresses) < len(hosts) or not all(0 < p < 2**16 for _, p in addresses):
        raise ValueError(
            "must look like redis+sentinel://user:password@host:26379,host:26379/service "
            "(rediss+sentinel:// for TLS), with special characters in passwords percent-encoded"
        )
    return SentinelUrl(
        list(dict.fromkeys(addresses)),
        unquote(parts["service"]),
        SecretStr(f"{parts['scheme']}://{parts['login'] or ''}primary{parts['rest']}"),
        f"{parts['hosts']}/{parts['service']}",
    )


class Topics(NamedTuple):
    impressions: str
    decisions: str
    feedback: str
    dead_letters: str
    campaigns: str


class Settings(BaseSettings, EventFormat, KafkaLogin, GatewaySettings, RegistrySettings):
    """Each field is the variable ADBANDIT_<FIELD>."""

    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True)

    kafka_bootstrap_servers: str = "127.0.0.1:9092"
    redis_url: SecretStr = SecretStr("redis://127.0.0.1:6379")
    namespace: TopicName = "adbandit"

    impressions_topic: TopicName | None = None
    decisions_topic: TopicName | None = None
    feedback_topic: TopicName | None = None
    dead_letters_topic: TopicName | None = None
    campaigns_topic: TopicName | None = None
    create_topics: bool = True
    partitions: int = Field(6, ge=1, le=10_000)
    group_id: str | None = None
    start_from: str = "10m"

    # Given as words between commas, which must not be taken for JSON.
    click_types: Annotated[Words, NoDecode] = ["click"]
    not_shown_types: Annotated[Words, NoDecode] = ["not_shown"]
    conversion_types: Annotated[Words, NoDecode] = ["conversion"]
    unknown_campaigns: Literal["dead-letter", "ignore"] = "dead-letter"

    kafka_client: Literal["kafka-python", "confluent-kafka"] = "kafka-python"
    kafka_options: dict[str, Any] = Field({}, repr=False)
    confluent_options: dict[str, Any] = Field({}, repr=False)
    redis_password: SecretStr | None = None
    redis_sentinel_password: SecretStr | None = None

    http_host: str = "127.0.0.1"
    http_port: int | None = Field(None, ge=1, le=65535)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "text", "json"] = "auto"

    @field_validator("kafka_bootstrap_servers")
    @classmethod
    def _hosts_and_ports(cls, value: str) -> str:
        servers = [server.strip() for server in value.split(",")]
        if not all(re.fullmatch(_HOST_AND_PORT, server) for server in servers):
            raise ValueError("must be host:port, or several with commas between them")
        return ",".join(servers)

    @field_validator("redis_url")
    @classmethod
    def _redis_url(cls, value: SecretStr) -> SecretStr:
        sentinels = _sentinel_url(value.get_secret_value())
        try:
            url = urlsplit((sentinels.primary_url if sentinels else value).get_secret_value())
            # An @ outside the authority means that a bare / ? or # cut a password in two.
            cut_short = "@" in url.path + url.query + url.fragment
            valid = url.scheme in ("redis", "rediss", "unix") and url.port != 0 and not cut_short
        except ValueError:
            valid = False
        if not valid:
            raise ValueError(
                "must look like redis://user:password@host:6379 (rediss:// for TLS), "
                "with special characters in the password percent-encoded"
            )
        return value

    @field_validator("start_from")
    @classmethod
    def _start(cls, value: str) -> str:
        try:
            if value not in ("earliest", "latest"):
                parse_duration(value)
        except ValueError:
            raise ValueError("must be earliest, latest, or how far back, such as 10m") from None
        return value

    @field_validator("kafka_options", "confluent_options")
    @classmethod
    def _keeps_guarantees(cls, options: dict[str, Any]) -> dict[str, Any]:
        for option in options:
            if option.removeprefix("topic.").replace(".", "_") in _OPTIONS_THAT_BREAK_GUARANTEES:
                raise ValueError(f"{option} cannot be set, because the guarantees depend on it")
        return options

    @model_validator(mode="after")
    def _distinct_topics(self) -> Self:
        if len(set(self.topics)) < len(self.topics):
            raise ValueError("the five topics must have five different names")
        return self

    @property
    def topics(self) -> Topics:
        return Topics(
            *(
                getattr(self, f"{role}_topic") or f"{self.namespace}.{role.replace('_', '-')}"
                for role in Topics._fields
            )
        )

    @property
    def group(self) -> str:
        return self.group_id or f"{self.namespace}.workers"

    @property
    def redis_sentinels(self) -> SentinelUrl | None:
        return _sentinel_url(self.redis_url.get_secret_value())

    @property
    def redis_address(self) -> str:
        """The part of the URL that is safe to print."""
        if sentinels := self.redis_sentinels:
            return sentinels.printable
        url = urlsplit(self.redis_url.get_secret_value())
        return url.netloc.rpartition("@")[2] or url.path

    def as_environment(self) -> dict[str, str]:
        """The variables that give a child process these settings, secrets included."""

        def text(value: object) -> str:
            if isinstance(value, SecretStr):
                return value.get_secret_value()
            if isinstance(value, list):
                return ",".join(value)
            return json.dumps(value) if isinstance(value, dict) else str(value)

        inherited = {k: v for k, v in os.environ.items() if not k.upper().startswith(ENV_PREFIX)}
        return inherited | {ENV_PREFIX + k.upper(): text(v) for k, v in self if v is not None}


def load_settings(**flags: Any) -> Settings:
    """A flag beats the environment, which beats a file in ADBANDIT_SECRETS_DIR."""
    secrets = os.environ.get("ADBANDIT_SECRETS_DIR") or None
    if secrets and not Path(secrets).is_dir():
        raise UserError(f"ADBANDIT_SECRETS_DIR: {secrets} is not a folder")
    try:
        return Settings(_secrets_dir=secrets, **{k: v for k, v in flags.items() if v is not None})
    except SettingsError as error:
        field = str(error).split('"')[1]
        raise UserError(f"{ENV_PREFIX}{field.upper()}: must be a JSON object") from None
    except ValidationError as error:
        message = explain(error)
        if location := error.errors()[0]["loc"]:
            field = str(location[0])
            message = ENV_PREFIX + field.upper() + message.removeprefix(field)
        raise UserError(message) from None
