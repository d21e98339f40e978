import re
import subprocess

import pytest

from adbandit.services.local import LocalRedis, running
from tests.support.gateway import Served
from tests.support.http import get
from tests.support.ports import free_port
from tests.support.servers import ROOT, local_kafka, program
from tests.support.waiting import eventually
from tests.support.world import said
from worker.pipeline.loop import Worker


@pytest.fixture
def metrics(world):
    """What a worker and a gateway report after a little of each kind of traffic."""
    world.create("a-campaign")
    port = free_port()
    world.start_worker("--http-port", port)
    world.decide("a", "b", campaign="a-campaign")
    world.click("a", "a", campaign="a-campaign")
    world.impress("c", campaign="unknown")
    world.settle()
    eventually(lambda: "adbandit_lag_records{" in get(port, "/metrics")[1])
    gateway = get(Served(world).port, "/metrics")[1].splitlines(keepends=True)
    return get(port, "/metrics")[1] + "".join(line for line in gateway if "adbandit_" in line)


def test_metrics_count_the_traffic_and_cover_the_alerts(metrics):
    for line in (
        'adbandit_impressions_total{outcome="in_time"} 2.0',
        'adbandit_feedback_total{outcome="duplicate"} 1.0',
        'adbandit_dead_letters_total{reason="unknown_campaign"} 1.0',
        "adbandit_decision_latency_seconds_count 2.0",
    ):
        assert line in metrics
    assert "a-campaign" not in metrics
    for name in re.findall(r"adbandit_\w+", (ROOT / "deploy/alerts.yml").read_text()):
        assert f"\n{name}" in metrics


@pytest.mark.extra
def test_metrics_pass_promtool(metrics):
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics.encode(), check=True)


@pytest.mark.extra
def test_the_alert_rules_fire_when_they_should():
    for command in (
        ["check", "rules", "deploy/alerts.yml"],
        ["test", "rules", "tests/platform/alerts.yml"],
    ):
        subprocess.run([program("promtool"), *command], cwd=ROOT, check=True)


def test_a_waiting_worker_is_alive_but_not_ready_and_two_share_a_host(make_world, tmp_path):
    redis, port = LocalRedis(tmp_path / "redis", free_port()), free_port()
    world = make_world(redis_url=redis.url, http_port=port)
    for _ in range(2):
        said(world.start_worker(), "Waiting")
    for own in (port, port + 1):
        assert (get(own, "/healthz")[0], get(own, "/readyz")[0]) == (200, 503)
    assert "Redis" in get(port, "/readyz")[1]
    with running([redis], keep_data=False):
        eventually(lambda: get(port, "/readyz")[0], equals=200)
    eventually(lambda: get(port, "/readyz")[0], equals=503)


def test_an_idle_worker_is_not_ready_once_kafka_is_gone(make_world, tmp_path):
    kafka, port = local_kafka(tmp_path / "kafka"), free_port()
    with running([kafka], keep_data=False):
        worker = make_world(kafka_bootstrap_servers=kafka.address, http_port=port).start_worker()
        eventually(lambda: get(port, "/readyz")[0], equals=200)
    eventually(lambda: "Kafka" in get(port, "/readyz")[1])
    assert get(port, "/healthz")[0] == 200
    worker.stop()
    assert worker.process.returncode == 0


def test_a_loop_that_hangs_is_not_healthy(world):
    worker = Worker(world.settings)
    assert worker._why_dead() is None
    worker._advanced_at -= 100
    assert "has not advanced" in worker._why_dead()
