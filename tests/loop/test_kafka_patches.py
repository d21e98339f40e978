"""Each patch to kafka-python works, and the library still has the fault without it.

When a `still_needed` test fails after an upgrade, delete its patch and both of its tests.
"""

import random
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import trustme
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import CorruptRecordError
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.record.default_records import DefaultRecordBatch

from schemas.errors import UnavailableError
from tests.support.waiting import eventually
from worker.kafka import python_patches
from worker.kafka.admin import Admin


class KeyThatIsNotUtf8(str):
    def encode(self, *_):
        return b"\xff\xfe"


def read_a_record_with_a_bad_header_key(world):
    topic = world.layout().impressions.name
    world.send(topic, b"value", partition=0, headers=[(KeyThatIsNotUtf8("xx"), b"")])
    with closing(world.kafka_client(KafkaConsumer)) as consumer:
        consumer.assign([partition := TopicPartition(topic, 0)])
        consumer.seek(partition, 0)
        polled = {}
        while not polled:
            polled = consumer.poll(1000)
    return [record.value for record in polled[partition]]


def test_a_header_key_that_is_not_utf8_is_read(world):
    assert read_a_record_with_a_bad_header_key(world) == [b"value"]


def test_the_header_patch_is_still_needed(world, monkeypatch):
    monkeypatch.setattr(DefaultRecordBatch, "_read_msg", python_patches._read_strictly)
    with pytest.raises(CorruptRecordError, match="utf-8"):
        read_a_record_with_a_bad_header_key(world)


class Listener:
    """Stands in for the connection to which a transport hands what it reads."""

    _sensors = None

    def __init__(self):
        self.received, self.closed = b"", threading.Event()

    def data_received(self, data):
        self.received += data

    def connection_lost(self, _error):
        self.closed.set()


def connect(kind, network):
    """One of kafka-python's transports, and the socket at its other end."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    if kind is KafkaTCPTransport:
        return kind(network, ours), theirs
    authority = trustme.CA()
    client, server = ssl.create_default_context(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.configure_trust(client)
    authority.issue_cert("localhost").configure_cert(server)
    transport = kind(network, ours, "localhost", ssl_context=client)
    with ThreadPoolExecutor() as pool:
        accepted = pool.submit(server.wrap_socket, theirs, server_side=True)
        network.run(transport.handshake)
    return transport, accepted.result()


def read_a_reply_from_a_peer_that_has_closed(kind):
    """With a real broker, the reply and the close arrive in one read only some of the time."""
    with closing(NetworkSelector()) as network:
        network.start()
        transport, peer = connect(kind, network)
        with peer:
            peer.sendall(b"wrong password")
        transport.set_protocol(listener := Listener())
        network.run(transport.resume_reading)
        eventually(listener.closed.is_set)
    return listener.received


@pytest.mark.parametrize("kind", [KafkaTCPTransport, KafkaSSLTransport])
def test_the_last_reply_before_a_close_is_read(kind):
    assert read_a_reply_from_a_peer_that_has_closed(kind) == b"wrong password"


@pytest.mark.parametrize("kind", [KafkaTCPTransport, KafkaSSLTransport])
def test_the_last_reply_patch_is_still_needed(kind, monkeypatch):
    monkeypatch.setattr(kind, "_sock_recv", kind._sock_recv.__wrapped__)
    assert read_a_reply_from_a_peer_that_has_closed(kind) == b""


@pytest.fixture
def frozen_address_first(make_world, kafka_address, monkeypatch):
    """Like a frozen broker, a socket that nobody reads lets clients connect and never answers."""
    monkeypatch.setattr(random, "shuffle", lambda _: None)
    monkeypatch.setattr(random, "choice", lambda among: among[0])
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        servers = f"127.0.0.1:{frozen.getsockname()[1]},{kafka_address}"
        with closing(Admin(make_world(kafka_bootstrap_servers=servers).settings)) as admin:
            yield admin


def test_a_client_bootstraps_past_a_frozen_address(frozen_address_first):
    assert frozen_address_first.cluster_id()


def test_the_frozen_broker_patch_is_still_needed(frozen_address_first, monkeypatch):
    monkeypatch.setattr(KafkaConnectionManager, "_do_bootstrap", python_patches._bootstrap_from_one)
    with pytest.raises(UnavailableError, match="Unable to bootstrap"):
        frozen_address_first.cluster_id()
