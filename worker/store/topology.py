"""Which server holds which keys: one endpoint, the nodes of a Cluster, or Sentinel's primary."""

import math
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from redis import SSLConnection
from redis import exceptions as errors
from redis.connection import parse_url
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from schemas.errors import UserError
from schemas.settings import Address, Settings
from worker.store.keys import campaign_key
from worker.store.node_tls import NodeTlsConnection
from worker.store.scripts import script
from worker.store.sentinels import Sentinels, refuse_a_sentinel
from worker.store.server import Server, checked, is_cross_slot, is_forbidden, outcomes, url_errors

# The worker leaves its group soon after Redis falls silent, and can do so only between calls.
_PATIENCE_SECONDS = 4.0
# Half of that, which leaves time to try another address.
_CONNECT_SECONDS = 2.0
_HEAD_START_SECONDS = 0.25
_ASK_SENTINELS_SECONDS = 1.0
_PING_SECONDS = 0.5


@dataclass
class Routes:
    primaries: list[Server]
    is_sharded: bool
    by_slot: list[Server] | None = None
    """Only in a Cluster. A service can also be sharded behind one endpoint."""
    expires_at: float = math.inf

    def server(self, key: str | bytes) -> Server:
        if self.by_slot:
            return self.by_slot[key_slot(key.encode() if isinstance(key, str) else key)]
        return self.primaries[0]


class Topology:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._options, self._sentinel_options = _options(settings)
        self.patience: float = self._options["socket_timeout"]
        """How many seconds one call may wait in all."""
        self._endpoint = Server(self._options)
        url = settings.redis_sentinels
        self._sentinels = url and Sentinels(url.addresses, url.service, self._sentinel_options)
        self._node_options = dict(self._options)
        if self._options.get("connection_class") is SSLConnection and not url:
            self._node_options["connection_class"] = partial(NodeTlsConnection, self._endpoint.host)
        self._servers: dict[Address, Server] = {}
        self._nodes: dict[bytes, Address] = {}
        """A Cluster's primaries and replicas by their ids, as last seen."""
        self._routes: Routes | None = None
        self._finding = threading.Lock()
        self.down: frozenset[Server] = frozenset()
        """A Cluster's primaries that do not answer while others do. A thread keeps it true."""
        self._watcher = threading.Thread()
        self._two_slots = [campaign_key(settings.namespace, name, "campaign") for name in "ab"]

    def routes(self, deadline: float, instead_of: Routes | None = None) -> Routes:
        routes = self._routes
        if routes and routes is not instead_of and time.monotonic() < routes.expires_at:
            return routes
        # One at a time, or a slow thread could bring back the routes from before a failover.
        if not self._finding.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise errors.TimeoutError("no answer in time")
        try:
            found = self._routes
            if not found or found is routes:
                found = self._routes = self._find(deadline, found)
            return found
        finally:
            self._finding.release()

    def server(self, host: str, port: int) -> Server:
        return self._servers.get((host, port)) or self._servers.setdefault(
            (host, port), Server(self._node_options | {"host": host, "port": port})
        )

    def look_for_shards_down(self) -> None:
        self.down = self._silent_primaries()
        if self.down and not self._watcher.is_alive():
            self._watcher = threading.Thread(target=self._watch, name="shards", daemon=True)
            self._watcher.start()

    def _watch(self) -> None:
        while self.down:
            # A replica may have taken the shard over.
            with suppress(errors.RedisError, UserError):
                self.routes(time.monotonic() + self.patience, instead_of=self._routes)
            self.down = self._silent_primaries()
            time.sleep(_PING_SECONDS)

    def _silent_primaries(self) -> frozenset[Server]:
        routes, deadline = self._routes, time.monotonic() + _PING_SECONDS
        if not routes or len(primaries := frozenset(routes.primaries)) == 1:
            return frozenset()

        def ping(server: Server) -> Server:
            server.ask([("PING",)], deadline)
            return server

        silent = primaries.difference(outcomes([partial(ping, s) for s in primaries], deadline))
        return frozenset() if silent == primaries else silent

    def close(self) -> None:
        """The next call finds its routes anew, over new connections."""
        self._routes, self.down = None, frozenset()
        for server in (self._endpoint, *self._servers.copy().values()):
            server.close()
        if self._sentinels:
            self._sentinels.close()

    def _find(self, deadline: float, last: Routes | None) -> Routes:
        if self._sentinels:
            primary = self.server(*self._sentinels.primary(deadline))
            if not last or last.primaries != [primary]:
                last = Routes([primary], self._is_sharded(primary, deadline))
            return replace(last, expires_at=time.monotonic() + _ASK_SENTINELS_SECONDS)
        if self._nodes:
            return self._find_cluster_again(deadline)
        try:
            return self._routes_from(*self._describe(self._endpoint, deadline))
        except (errors.AuthenticationError, errors.ResponseError):
            logins = [self._options | {"db": 0}, self._sentinel_options]
            refuse_a_sentinel(self._settings, logins, deadline)
            raise

    def _find_cluster_again(self, deadline: float) -> Routes:
        """The configured endpoint is asked first: it alone is left when every address changes."""
        servers = [self._endpoint, *(self.server(*address) for address in self._nodes.values())]
        tasks = [partial(self._describe, server, deadline) for server in servers]
        failures = []
        for outcome in outcomes(tasks, deadline, _HEAD_START_SECONDS):
            if isinstance(outcome, Exception):
                failures.append(outcome)
                continue
            server, _, slots = outcome
            ids = {node[2] for _, _, *nodes in slots for node in nodes}
            # An old address may have gone to a node of someone else's Cluster.
            if server is self._endpoint or ids & self._nodes.keys():
                return self._routes_from(*outcome)
        raise failures[0]

    def _describe(self, server: Server, deadline: float) -> tuple[Server, bool, list[Any]]:
        """The server, whether it is sharded, and its CLUSTER SLOTS if it has any."""
        if not self._is_sharded(server, deadline):
            return server, False, []
        slots, state = server.ask([("CLUSTER", "SLOTS"), ("EXISTS", self._two_slots[0])], deadline)
        # A node that is cut off from the others says so only about a key, and its map is old.
        if isinstance(state, errors.ClusterDownError):
            raise state
        return server, True, [] if is_forbidden(slots) else checked([slots])[0]

    def _is_sharded(self, server: Server, deadline: float) -> bool:
        """INFO may be refused, and knows nothing of shards behind a proxy. So try two slots."""
        sha, source = script("probe")
        commands = [("SCRIPT", "LOAD", source), ("EVALSHA", sha, 2, *self._two_slots)]
        loaded, reply = server.ask(commands, deadline)
        # Before Redis 7 the first line, `#!lua`, was a syntax error.
        if isinstance(loaded, Exception) and "near '#'" in str(loaded):
            where = f"Redis at {self._settings.redis_address}"
            raise UserError(f"{where} lacks script flags: use Redis 7.0 or later, or Valkey")
        if is_cross_slot(reply):
            return True
        checked([loaded, reply])
        return False

    def _routes_from(self, asked: Server, is_sharded: bool, slots: list[Any]) -> Routes:
        # A slot that no node has goes to the one that was asked, which says what is wrong.
        by_slot, primaries, nodes = [asked] * REDIS_CLUSTER_HASH_SLOTS, {}, {}
        for first, last, *holders in slots:
            for host, port, node_id, *_ in holders:
                nodes[node_id] = (host.decode() if host else asked.host, port)
            primary = primaries[holders[0][2]] = self.server(*nodes[holders[0][2]])
            by_slot[first : last + 1] = [primary] * (last + 1 - first)
        self._nodes = nodes
        for address in self._servers.copy().keys() - nodes.values():
            self._servers.pop(address).close()
        if not slots:
            return Routes([asked], is_sharded)
        return Routes(list(primaries.values()), is_sharded, by_slot)


def _options(settings: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    """redis-py's, for the servers that hold data, and for sentinels."""
    sentinels = settings.redis_sentinels
    url = sentinels.primary_url if sentinels else settings.redis_url
    with url_errors():
        given = parse_url(url.get_secret_value())  # type: ignore[no-untyped-call]
    password, sentinel_password = settings.redis_password, settings.redis_sentinel_password
    sentinel_login = {
        "db": 0,
        "username": given.pop("sentinel_username", None),
        "password": given.pop(
            "sentinel_password", sentinel_password and sentinel_password.get_secret_value()
        ),
    }
    # This one is for redis-py's pool. Here each thread has at most one link to a server.
    given.pop("max_connections", None)
    options = {
        "password": password and password.get_secret_value(),
        "socket_timeout": _PATIENCE_SECONDS,
        "socket_connect_timeout": _CONNECT_SECONDS,
        **given,
        "protocol": 2,
        "decode_responses": False,
    }
    return options, options | sentinel_login
