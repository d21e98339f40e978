"""Runs scripts on one Redis or on a Cluster, and sorts its errors into "wait" and "fix"."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import redis
from hiredis import pack_command
from redis import exceptions as errors
from redis.backoff import NoBackoff
from redis.retry import Retry

from schemas.errors import UnavailableError, UserError
from schemas.settings import Settings
from worker.store.scripts import Argument, script

_Command = tuple[str | bytes, tuple[Any, ...]]
"""The key that picks the server, and the words."""

_TRANSIENT_REPLIES = ("MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "MISCONF", "BUSY", "NOREPLICAS")


class RedisFullError(UnavailableError):
    """Redis has reached its `maxmemory`."""


class Call(NamedTuple):
    script: str
    keys: Sequence[str | bytes]
    arguments: Sequence[Argument] = ()


class Connection:
    """It connects when it is first used, and again after `close`."""

    def __init__(self, settings: Settings) -> None:
        self.namespace = settings.namespace
        self._address = settings.redis_address
        self._url = settings.redis_url.get_secret_value()
        password = settings.redis_password
        self._options: dict[str, Any] = {
            "password": password and password.get_secret_value(),
            "protocol": 2,
            "socket_timeout": 10,
            "socket_connect_timeout": 3,
            # The caller retries, so that it can keep its place in the consumer group meanwhile.
            "retry": Retry(NoBackoff(), 0),
        }
        self._slots_outdated = False
        with _url_errors():
            self._single = redis.Redis.from_url(self._url, **self._options)

    @cached_property
    def _cluster(self) -> Any:
        with _url_errors(), self._classify_errors():
            if self._single.info("cluster")["cluster_enabled"]:
                return redis.RedisCluster.from_url(self._url, **self._options)
        return None

    @property
    def is_sharded(self) -> bool:
        """If so, one script call can reach the keys of only one campaign."""
        return self._cluster is not None

    def close(self) -> None:
        self._single.close()
        if cluster := vars(self).pop("_cluster", None):
            cluster.close()

    def call(self, name: str, keys: Sequence[str], *arguments: Argument) -> Any:
        return self.call_all([Call(name, keys, arguments)])[0]

    def call_all(self, calls: Sequence[Call]) -> list[Any]:
        with self.calling(calls) as replies:
            return replies

    @contextmanager
    def calling(self, calls: Sequence[Call]) -> Iterator[list[Any]]:
        """One round trip per server. The block runs while they work, and then the list is filled.

        After an error, any of the calls may have been applied.
        """
        commands = [
            (keys[0], ("EVALSHA", script(name).sha, len(keys), *keys, *arguments))
            for name, keys, arguments in calls
        ]
        with self._classify_errors():
            with self._sending(commands) as replies:
                yield replies
            for index, reply in enumerate(replies):
                if isinstance(reply, errors.NoScriptError):
                    self._server(commands[index][0]).script_load(script(calls[index].script).source)
                    replies[index] = self._send([commands[index]])[0]
            _checked(replies)

    def command(self, name: str, key: str, *arguments: Argument) -> Any:
        return self.command_all([(name, key, *arguments)])[0]

    def command_all(self, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Plain commands, each with its key second. Replies come as Redis sent them."""
        with self._classify_errors():
            return _checked(self._send([(command[1], command) for command in commands]))

    def server_info(self) -> list[dict[str, Any]]:
        """INFO of each primary. Managed services block CONFIG, but not this."""
        with self._classify_errors():
            if not self._cluster:
                return [self._single.info()]
            self._refresh_slots()
            primaries = self._cluster.get_primaries()
            return [self._cluster.get_redis_connection(node).info() for node in primaries]

    def _send(self, commands: Sequence[_Command]) -> list[Any]:
        with self._sending(commands) as replies:
            return replies

    @contextmanager
    def _sending(self, commands: Sequence[_Command]) -> Iterator[list[Any]]:
        # redis-py's cluster pipeline refuses EVALSHA, so each server gets a plain one.
        by_server: dict[redis.ConnectionPool, list[int]] = defaultdict(list)
        self._refresh_slots()
        for index, (key, _) in enumerate(commands):
            by_server[self._server(key).connection_pool].append(index)
        replies: list[Any] = [None] * len(commands)
        links: list[Any] = []
        try:
            for pool, indexes in by_server.items():
                links.append(pool.get_connection())
                # redis-py's own packing checks each argument in Python, which adds up.
                packed = b"".join([pack_command(commands[i][1]) for i in indexes])
                links[-1].send_packed_command([packed])
            yield replies
            for link, indexes in zip(links, by_server.values(), strict=True):
                for index in indexes:
                    try:
                        replies[index] = link.read_response()
                    except errors.ResponseError as error:
                        replies[index] = error
        except BaseException:
            # Replies left unread would be taken for those of the next command.
            for link in links:
                link.disconnect()
            raise
        finally:
            for pool, link in zip(by_server, links, strict=False):
                pool.release(link)

    def _server(self, key: str | bytes) -> redis.Redis:
        if not self._cluster:
            return self._single
        server: redis.Redis = self._cluster.get_redis_connection(
            self._cluster.get_node_from_key(key)
        )
        return server

    def _refresh_slots(self) -> None:
        if self._cluster and self._slots_outdated:
            self._cluster.nodes_manager.initialize()
            self._slots_outdated = False

    @contextmanager
    def _classify_errors(self) -> Iterator[None]:
        where = f"Redis at {self._address}"
        try:
            yield
        except errors.AuthenticationError:
            raise UserError(f"{where} refused the user name or password") from None
        except errors.NoPermissionError as error:
            raise UserError(f"{where} denies a permission: {error}") from None
        except errors.OutOfMemoryError:
            raise RedisFullError(f"{where} is full, so impressions wait") from None
        except errors.ReadOnlyError:
            self._slots_outdated = True
            # The name may point at a new primary by now, which only a new connection finds.
            self._single.connection_pool.disconnect(inuse_connections=False)
            raise UnavailableError(f"{where} is read-only") from None
        except (errors.RedisError, errors.RedisClusterException) as error:
            refusal = type(error) is errors.ResponseError
            if refusal and not str(error).startswith(_TRANSIENT_REPLIES):
                raise UserError(f"{where} refused a command: {error}") from None
            self._slots_outdated = True
            raise UnavailableError(f"{where} is unavailable: {error}") from None


@contextmanager
def _url_errors() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OSError) as error:
        raise UserError(f"ADBANDIT_REDIS_URL has an option that is wrong: {error}") from None


def _checked(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def pairs(flat: Sequence[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
