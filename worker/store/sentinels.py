"""Asking Redis Sentinel which server is the primary."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from redis import exceptions as errors

from schemas.errors import UserError
from schemas.settings import Address, Settings
from worker.store.server import Server, checked, outcomes, pairs

# Sentinels tell each other of a failover every two seconds. One that is still behind after this
# long is not slow: the sentinels have been set up anew, and count their epochs from zero.
_EPOCH_LASTS_SECONDS = 10


class _Primary(NamedTuple):
    epoch: int
    """It rises with each failover."""
    address: Address


class Sentinels:
    """For one thread at a time, except for `close`."""

    def __init__(
        self, addresses: Sequence[Address], service: str, options: Mapping[str, Any]
    ) -> None:
        self._servers = [Server({**options, "host": h, "port": p}) for h, p in addresses]
        self._service = service
        self._newest: _Primary | None = None
        self._newest_named_at = 0.0

    def primary(self, deadline: float) -> Address:
        """A deposed primary may still accept writes, so only the sentinels can tell."""
        named, now = max(self._ask_half(deadline)), time.monotonic()
        is_forgotten = now - self._newest_named_at > _EPOCH_LASTS_SECONDS
        if not self._newest or named.epoch >= self._newest.epoch or is_forgotten:
            self._newest, self._newest_named_at = named, now
        return self._newest.address

    def close(self) -> None:
        for server in self._servers:
            server.close()

    def _ask_half(self, deadline: float) -> list[_Primary]:
        """A failover takes a majority, so any half of the sentinels has one that knows of it."""
        needed = (len(self._servers) + 1) // 2
        answers: list[_Primary] = []
        failures: list[Exception] = []
        for outcome in outcomes([partial(self._ask, s, deadline) for s in self._servers], deadline):
            if isinstance(outcome, Exception):
                failures.append(outcome)
                continue
            answers.append(outcome)
            if len(answers) == needed:
                return answers
        refusals = [failure for failure in failures if isinstance(failure, UserError)]
        if len(self._servers) - len(refusals) < needed:
            raise refusals[0]
        raise errors.ConnectionError(f"fewer than half of its sentinels answer: {failures[0]}")

    def _ask(self, server: Server, deadline: float) -> _Primary:
        # The first reply's own address stays the old one until the failover is over.
        questions = [("SENTINEL", q, self._service) for q in ("MASTER", "GET-MASTER-ADDR-BY-NAME")]
        where = f"the sentinel at {server.address}"
        try:
            state, (host, port) = checked(server.ask(questions, deadline))
        except errors.AuthenticationError:
            advice = "see ADBANDIT_REDIS_SENTINEL_PASSWORD"
            raise UserError(f"{where} refused the user name or password: {advice}") from None
        except errors.ResponseError as error:
            if "unknown command" in str(error):
                advice = "list the sentinels in ADBANDIT_REDIS_URL, or use redis://"
                raise UserError(f"{server.address} is not a sentinel: {advice}") from None
            # A sentinel that has been replaced may not have been told of the service yet.
            if self._newest:
                raise
            raise UserError(f"{where} refused to name {self._service!r}: {error}") from None
        return _Primary(int(pairs(state).get(b"config-epoch", 0)), (host.decode(), int(port)))


def refuse_a_sentinel(
    settings: Settings, logins: Sequence[Mapping[str, Any]], deadline: float
) -> None:
    """For a redis:// URL whose server has refused to work. It may take any of the logins."""
    for options in logins:
        with suppress(errors.RedisError), closing(Server(options)) as server:
            [services] = checked(server.ask([("SENTINEL", "MASTERS")], deadline))
            service = pairs(services[0])[b"name"].decode() if len(services) == 1 else "SERVICE"
            scheme = settings.redis_url.get_secret_value().partition(":")[0]
            raise UserError(
                f"{settings.redis_address} is a Redis Sentinel: set ADBANDIT_REDIS_URL to "
                f"{scheme}+sentinel://{settings.redis_address}/{service}, "
                "with the other sentinels after commas"
            )
