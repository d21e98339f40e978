"""A campaign that is slow to draw, or whose shard is down, beside one that is neither."""

import json
from collections import Counter
from contextlib import closing, contextmanager

import pytest

from tests.faults.proxy import Proxy
from tests.support.memory import Shape, send_compressed
from tests.support.pipelines import open_pipeline
from tests.support.ports import free_port
from tests.support.redis_servers import Relay, frozen, send, small_cluster
from tests.support.waiting import eventually
from tests.support.world import said
from worker.pipeline import impressions
from worker.store.keys import announcements_key, campaign_key, names_key, waiting_key, workers_key

BURST = 300


@pytest.fixture
def burst(make_world, client):
    """The small campaign's impression is behind all of the large one's."""
    world, large = make_world(partitions=1, kafka_client=client), Shape(plain=True)
    large.create(world, "large")
    world.create("small", max_age="1h")
    send_compressed(world, world.topics.impressions, large.impressions(range(BURST), "large"))
    world.impress("a", campaign="small")
    return world


def answered(world):
    return Counter(decision["campaign"] for decision in world.read(world.topics.decisions))


def committed(world):
    [[offset]] = world.kafka.committed(world.layout().impressions).values()
    return offset


def work_until(pipeline, is_done):
    for _ in range(5000):
        if is_done():
            return
        pipeline.work(0.1)
    pytest.fail("it never got there")


@pytest.fixture
def shortest_turns(monkeypatch):
    """One impression a turn, however fast the machine is."""
    monkeypatch.setattr(impressions, "_TURN_SECONDS", 0)


def test_a_small_campaign_overtakes_a_burst_and_a_crash_loses_none_of_it(burst, shortest_turns):
    with open_pipeline(burst) as pipeline:
        work_until(pipeline, lambda: burst.total("shown", "small"))
        pipeline.commit()
        done = burst.total("shown", "large") // 20
        assert answered(burst) == {"small": 1, "large": done} and done < BURST / 2
        eventually(lambda: committed(burst), equals=done)
    burst.start_worker()
    burst.settle()
    assert answered(burst)["large"] == BURST
    assert (burst.total("shown", "large"), burst.total("shown", "small")) == (20 * BURST, 1)
    burst.run("audit", "large")


def test_a_backlog_that_is_polled_again_is_counted_once(burst, shortest_turns):
    with open_pipeline(burst) as pipeline:
        work_until(pipeline, lambda: burst.total("shown", "small"))
        pipeline.consumer.rewind(pipeline._answerer.backlog.turns()["large"][2:])
        work_until(pipeline, lambda: burst.total("shown", "large") == 20 * BURST)
        pipeline.commit()
    # A decision may go out twice, but then it is the same.
    assert len({record.value for record in burst.records(burst.topics.decisions)}) == BURST + 1
    burst.run("audit", "large")


def test_a_full_backlog_leaves_the_rest_in_kafka(burst, shortest_turns, monkeypatch):
    monkeypatch.setattr(impressions, "_BACKLOG_BYTES", 1000)
    with open_pipeline(burst) as pipeline:
        work_until(pipeline, lambda: burst.total("shown", "large"))
        burst.impress("b", campaign="small")
        work_until(pipeline, lambda: burst.total("shown", "small") == 2)
        assert burst.total("shown", "large") >= 20 * (BURST - 2)


@contextmanager
def killed(node):
    node.child.stop(0)
    yield
    node.start()


@pytest.fixture
def cluster(tmp_path):
    options = "--cluster-require-full-coverage", "no", "--appendfsync", "always"
    with small_cluster(tmp_path, *options) as cluster:
        yield cluster


def spread_over(cluster, world, shared_keys_on):
    """`lost` is on the first node, whose address the workers have, and `well` on the second."""
    namespace = world.settings.namespace
    shared = announcements_key, names_key, waiting_key, workers_key
    places = {key(namespace): shared_keys_on for key in shared}
    places |= {campaign_key(namespace, name, "shown"): n for n, name in enumerate(["lost", "well"])}
    for key, number in places.items():
        if cluster.owner(key) is not cluster.nodes[number]:
            with cluster.moving(key, cluster.nodes[number]):
                pass
    for name in ("lost", "well"):
        world.create(name, max_age="1h")


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "shared_keys_on", "client"),
    [(killed, 1, "kafka-python"), (frozen, 0, "confluent-kafka")],
    ids=["killed", "frozen with the keys that all campaigns share"],
)
def test_campaigns_on_healthy_shards_are_answered(
    make_world, cluster, fault, shared_keys_on, client
):
    world = make_world(redis_url=cluster.url, kafka_client=client)
    spread_over(cluster, world, shared_keys_on)
    worker = world.start_worker()
    for name in ("lost", "well"):
        world.decide("before", campaign=name)
    with fault(cluster.nodes[0]):
        for round_ in range(1, 4):
            world.click("before", campaign="lost")
            world.impress(f"{round_}", campaign="lost")
            world.send(world.topics.impressions, b"no JSON")
            world.impress(f"{round_}", campaign="well")
            eventually(lambda: answered(world), equals={"well": 1 + round_, "lost": 1})
        said(worker, "has a shard down")
    world.settle()
    assert answered(world) == {"well": 4, "lost": 4}
    assert "Leaving" not in worker.log.read_text()
    eventually(lambda: world.outcomes("lost"), equals={"credited": 1, "duplicate": 2})
    for name in ("lost", "well"):
        world.run("audit", name)


@pytest.mark.long
def test_a_worker_that_alone_misses_a_shard_hands_its_partitions_over(make_world, cluster):
    world = make_world(redis_url=cluster.url)
    spread_over(cluster, world, shared_keys_on=1)
    # This worker is told that the first node is at a relay, which can then be cut.
    with closing(Proxy(port := free_port(), cluster.nodes[0].port)) as link:
        slots, detour = send(cluster.nodes[1], "CLUSTER", "SLOTS"), {cluster.nodes[0].port: port}
        slots = [[a, b, ["127.0.0.1", detour.get(at, at), str(at)]] for a, b, (_, at, *_) in slots]
        lie = "EVAL", "return cjson.decode(ARGV[1])", 0, json.dumps(slots)

        def misinformed(words):
            return lie if words[0] == b"CLUSTER" else words

        with closing(Relay(cluster.nodes[1].port, misinformed)) as endpoint:
            world.start_worker()
            cut_off = world.start_worker(env={"ADBANDIT_REDIS_URL": endpoint.url})
            eventually(lambda: len(world.kafka.members()), equals=2)
            link.mode = "drop"
            world.flood(range(30), "lost")
            world.settle()
            assert world.total("shown", "lost") == 30
            said(cut_off, "Leaving the group")
