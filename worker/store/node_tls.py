"""TLS to the nodes that a Cluster names."""

import ssl
from typing import Any

import redis


class NodeTlsConnection(redis.SSLConnection):
    """A node's certificate may name either the node or the service that the URL names.

    Azure Managed Redis gives its nodes by address, and has a certificate only for its host name.
    """

    def __init__(self, service_host: str, **options: Any) -> None:
        super().__init__(**options)
        self._service_host = service_host
        self._name_to_verify = self.host

    def _connect(self) -> Any:
        try:
            return super()._connect()  # type: ignore[no-untyped-call]
        except ssl.SSLError:
            self._name_to_verify = self._service_host
            return super()._connect()  # type: ignore[no-untyped-call]

    def _wrap_socket_with_ssl(self, sock: Any) -> Any:
        # redis-py has one attribute for where it connects and for whose certificate it expects.
        address, self.host = self.host, self._name_to_verify
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = address
