"""Keeping a token, and renewing it in good time."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol

from pydantic import SecretStr

from schemas.errors import UnavailableError, UserError

log = logging.getLogger(__name__)

# A token that expired on its way to the broker would look like a wrong login, which stops a worker.
# So the end of its life goes unused, which also allows for a broker whose clock is ahead.
_UNUSED_SHARE = 0.1
_RETRY_SECONDS = 1.0


class Token(NamedTuple):
    value: SecretStr
    expires_at: float
    """In epoch seconds."""


class Issuer(Hashable, Protocol):
    def issue(self) -> Token:
        """A new token. Raises UnavailableError or UserError, with no secret in the message."""


class TokenSource:
    """Safe to share between threads. It starts none, and renews only when it is asked."""

    def __init__(self, issuer: Issuer, clock: Callable[[], float] = time.time) -> None:
        self._issuer, self._clock = issuer, clock
        self._lock = threading.Lock()
        self._token = Token(SecretStr(""), 0.0)
        self._renew_at = 0.0
        self._failure: UserError | UnavailableError | None = None

    def current(self) -> Token:
        """A token that is still good. If there is none, raises the reason."""
        with self._lock:
            if self._clock() >= self._renew_at:
                self._renew()
            if self._clock() < self._token.expires_at:
                return self._token
            failure = self._failure or UnavailableError("Kafka's token had expired when it came")
            # A new error each time, since raising the same one again lengthens its traceback.
            raise type(failure)(str(failure))

    def _renew(self) -> None:
        try:
            value, expires_at = self._issuer.issue()
            unused = _UNUSED_SHARE * (expires_at - self._clock())
            self._token, self._failure = Token(value, expires_at - unused), None
        except (UserError, UnavailableError) as error:
            if not self._failure and self._clock() < self._token.expires_at:
                log.warning("Kafka's token is still good, but could not be renewed: %s", error)
            self._failure = error
        # Asking again halfway to the expiry gives an issuer that is down several more chances.
        now = self._clock()
        self._renew_at = now + max((self._token.expires_at - now) / 2, _RETRY_SECONDS)
