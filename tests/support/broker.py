"""Kafka in memory, for a group of one. tests/loop/test_brokers.py holds it to the real one."""

from collections import defaultdict
from zlib import crc32

from worker.kafka.types import Record, first_offsets


class CrashError(Exception):
    """The process is gone, and with it whatever it had not flushed."""


class Broker:
    def __init__(self, settings, now):
        """`now` gives the time with which records are stamped."""
        self.inputs = settings.topics.impressions, settings.topics.feedback
        self.partitions, self._now = settings.partitions, now
        self.logs, self.committed = defaultdict(list), {}
        self.calls, self.crash_at = 0, None

    def append(self, topic, key, value, partition=None):
        number = crc32(key or b"") % self.partitions if partition is None else partition
        log = self.logs[topic, number]
        log.append(Record(topic, number, len(log), self._now(), key, value))

    def records(self, topic):
        return [record for n in range(self.partitions) for record in self.logs[topic, n]]

    def count_call(self):
        self.calls += 1
        if self.calls == self.crash_at:
            raise CrashError

    def open_consumer(self, *_):
        return MemoryConsumer(self)

    def open_publisher(self, *_):
        return MemoryPublisher(self)


class MemoryConsumer:
    def __init__(self, broker):
        self.skipped = []
        self._broker, self._paused = broker, set()
        self._next = {each: broker.committed.get(each, 0) for each in self.assignment()}

    def assignment(self):
        return {(topic, n) for topic in self._broker.inputs for n in range(self._broker.partitions)}

    def poll(self, seconds):
        self._broker.count_call()
        records = []
        for partition in sorted(self._next.keys() - self._paused):
            log = self._broker.logs[partition]
            records += log[self._next[partition] :]
            self._next[partition] = len(log)
        return records

    def rewind(self, records):
        self._next |= first_offsets(records)

    def pause(self, topics, partitions=()):
        self._paused = {each for each in self._next if each[0] in topics or each in partitions}

    def commit(self, not_past):
        self._broker.count_call()
        for partition, offset in self._next.items():
            self._broker.committed[partition] = min(offset, not_past.get(partition, offset))

    def close(self):
        pass


class MemoryPublisher:
    def __init__(self, broker):
        self._broker, self._unflushed = broker, []

    def send(self, topic, records):
        self._broker.count_call()
        self._unflushed += [(topic, *record) for record in records]

    def flush(self):
        self._broker.count_call()
        for record in self._unflushed:
            self._broker.append(*record)
        self._unflushed.clear()

    def close(self):
        self._unflushed.clear()
