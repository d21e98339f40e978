"""Break a copy of the worker in three ways, and see the suite catch each."""

import json
import shutil
import time

import pytest
from kafka import KafkaProducer

from tests.faults import faults
from tests.faults.rig import LANES, breakable_rig
from tests.support.servers import ROOT

pytestmark = [pytest.mark.long, LANES[2]]


def break_worker(rig, folder, path, right, wrong):
    shutil.copytree(ROOT / "worker", folder / "broken" / "worker")
    source = folder / "broken" / "worker" / path
    assert source.read_text().count(right) == 1
    source.write_text(source.read_text().replace(right, wrong))
    rig.worker_env = {"PYTHONPATH": str(folder / "broken")}


@pytest.fixture
def rig(kafka_address, tmp_path):
    with breakable_rig(tmp_path, kafka_address) as rig:
        yield rig


def test_broken_deduplication_is_caught(rig, tmp_path):
    break_worker(rig, tmp_path, "core/rules.py", "known.get(digest) or fresh.get(digest)", "None")
    rig.start()
    assert any(error.startswith("two ads") for error in rig.errors())


def test_committing_first_is_caught(rig, tmp_path):
    poll = "records = self._poll(min(poll_seconds, turn_in))"
    # The pause widens the gap in which a kill loses records.
    committing = f"{poll}; self.consumer.commit({{}}); time.sleep(0.3)"
    break_worker(rig, tmp_path, "pipeline/pipeline.py", poll, committing)
    rig.start()
    for _ in range(3):
        faults.kill_workers_before_redis_writes(rig)
        rig.wait_for_progress()
    assert any(error.startswith("never answered") for error in rig.errors())


@pytest.mark.parametrize("broken", [False, True])
def test_forgetting_by_the_wall_clock_is_caught(rig, tmp_path, broken):
    if broken:
        break_worker(rig, tmp_path, "control/watermarks.py", "return self._read_to", "return now")
    rig.start(rate=100, window="2s", max_age="8s")

    # An open transaction holds every later click back, for longer than decisions are kept.
    producer = rig.world.kafka_client(KafkaProducer, transactional_id=rig.world.settings.namespace)
    producer.init_transactions()
    producer.begin_transaction()
    view = json.dumps({"type": "view"}).encode()
    producer.send(rig.world.topics.feedback, view, partition=0).get(30)
    time.sleep(25)
    producer.abort_transaction()
    producer.close()

    errors = rig.errors()
    assert any(error.startswith("outcomes") for error in errors) if broken else errors == []
