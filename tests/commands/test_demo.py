import json
import math
import os
import signal
import socket
import statistics
import subprocess
import sys

import psutil
import pytest

from producer.click_file import ClickFile
from producer.sample import write_sample
from tests.support.http import get
from tests.support.ports import free_port
from tests.support.servers import ROOT, shared_file
from tests.support.waiting import eventually
from tests.support.world import ADBANDIT, run_command, said


def textbook_ucb(viewers):
    """Written out again here, the way the tutorials do."""
    shown, clicks = [0] * 10, [0] * 10
    for n, viewer in enumerate(viewers, start=1):
        scores = [
            c / s + math.sqrt(1.5 * math.log(n) / s) if s else math.inf
            for s, c in zip(shown, clicks, strict=True)
        ]
        arm = scores.index(max(scores))
        shown[arm] += 1
        clicks[arm] += viewer[arm]
    return shown, sum(clicks)


def shown_and_clicks(result):
    return [arm["shown"] for arm in result["arms"]], result["clicks"]


def test_one_in_flight_is_textbook_ucb(world, tmp_path):
    result = world.json("demo", "--policy", "ucb", "--in-flight", 1, "--rows", 500)
    assert shown_and_clicks(result) == textbook_ucb(
        ClickFile(write_sample(tmp_path / "s.csv"), 500)
    )


def test_a_seed_repeats_a_run_with_one_in_flight(world):
    options = ["--policy", "thompson", "--in-flight", 1, "--rows", 200, "--seed", 3]
    assert world.json("demo", *options) == world.json("demo", *options)


def test_the_published_file_starts_as_in_the_textbook(world):
    file = shared_file("Ads_CTR_Optimisation.csv")
    result = world.json("demo", file, "--policy", "ucb", "--in-flight", 1, "--rows", 200)
    assert shown_and_clicks(result) == textbook_ucb(ClickFile(file, 200))


@pytest.mark.extra
@pytest.mark.long
def test_the_course_file_through_kafka_and_redis(world):
    """All 10,000 rows, one at a time, take minutes. The core's tests play them all."""
    file = shared_file("Ads_CTR_Optimisation.csv")
    result = world.json("demo", file, "--policy", "ucb", "--in-flight", 1, "--rows", 1000)
    assert shown_and_clicks(result) == textbook_ucb(ClickFile(file, 1000))


@pytest.mark.long
def test_thompson_at_the_default_pace(world):
    file = shared_file("Ads_CTR_Optimisation.csv")
    results = [world.json("demo", file, "--policy", "thompson") for _ in range(5)]
    # About 2,590 when quiet. A busy machine delays the clicks, and ucb's 2,200 is still far off.
    assert statistics.median(result["clicks"] for result in results) >= 2500
    winners = [max(result["arms"], key=lambda arm: arm["shown"])["arm"] for result in results]
    assert statistics.mode(winners) == "Ad 5"


def test_the_demo_meets_no_real_traffic_and_cleans_up(make_world, tmp_path):
    world = make_world(impressions_topic="real-requests", impression_fields={"campaign": "a.b"})
    output = world.run("demo", "--rows", 300, "--click-delay", "20ms", "--plot", tmp_path / "p.png")
    assert "\n\nadaptive won" in output.stdout and "An even split would win" in output.stdout
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert world.redis_keys() == []
    namespace = world.settings.namespace
    eventually(
        lambda: [t for t in world.admin.list_topics() if namespace in t or "real" in t], equals=[]
    )
    assert namespace not in str(world.admin.list_groups())


def test_the_demo_with_a_dashboard_plays_the_shop_and_stays_until_ctrl_c(world):
    port = free_port()
    demo = world.start_command("demo", "--dashboard", "--port", port, "--rows", 1500)
    said(demo, "clicks from 1,500 impressions")
    said(demo, "until Ctrl-C")

    def view(name):
        return json.loads(get(port, f"/api/campaign?campaign=sample-{name}")[1])

    eventually(lambda: json.loads(get(port, "/api/overview")[1])["busiest"], equals="sample-offer")
    eventually(lambda: view("offer")["audiences"] and view("offer")["flights"])
    eventually(lambda: view("products")["slots"] and view("banner")["audiences"])
    demo.process.send_signal(signal.SIGINT)
    assert demo.process.wait(60) == 0 and world.redis_keys() == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_the_demos_shop_plays_until_it_is_stopped(world, ending):
    demo = world.start_command("demo", "--dashboard", "--port", free_port())
    said(demo, "The shop plays until Ctrl-C")
    said(demo, " impressions, ")
    demo.process.send_signal(ending)
    assert demo.process.wait(60) == 0 and world.redis_keys() == []
    assert "The shop's campaigns won" in demo.log.read_text()


@pytest.mark.long
def test_produce_plays_the_shop_to_an_end_unless_it_is_endless(world):
    world.start_worker()
    result = world.json("produce", "--sample", "shop", "--rate", 100_000, "--in-flight", 2000)
    assert result["impressions"] == 40_000
    assert world.json("produce", "--sample", "endless-shop", "--rows", 50)["impressions"] == 50

    def offers():
        return world.total("shown", "sample-offer")

    before = offers()
    producer = world.start_command("produce", "--sample", "endless-shop", "--json")
    said(producer, " impressions, ")
    producer.process.terminate()
    assert producer.process.wait(60) == 0
    log = producer.log.read_text()
    stopped = json.loads(log[log.index("{") :])
    assert stopped.keys() == result.keys() and stopped["impressions"] >= 1000 and offers() > before


def test_the_shop_is_counted_as_played_and_keeps_out_of_other_campaigns(world):
    world.create("sample-banner", ["Real"])
    assert "other ads" in world.run("produce", "--sample", "shop", status=1).stderr
    assert list(world.definitions.all()) == ["sample-banner"]
    world.campaigns().delete("sample-banner")
    world.start_worker()
    results = [
        world.json("produce", "--sample", "shop", "--rows", 400, "--seed", 1, "--policy", policy)
        for policy in ("adaptive", "ucb")
    ]
    world.settle()
    clicks = sum(world.total("clicks", name) for name in results[0]["campaigns"])
    assert clicks == sum(result["clicks"] for result in results) > 0
    assert world.total("revenue", "sample-offer") > 0
    assert world.definitions.get("sample-banner").policy == "ucb"


def test_a_taken_port_is_refused_before_any_server_is_started():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run_command("demo", "--dashboard", "--port", taken.getsockname()[1], status=1)
    assert done.stderr.count("\n") == 1 and "cannot listen" in done.stderr


def test_a_bad_file_is_refused_before_any_server_is_needed(tmp_path):
    (tmp_path / "bad.csv").write_text("A,B\n1,0\n7,0\n")
    done = run_command("demo", tmp_path / "bad.csv", status=1)
    assert done.stderr.count("\n") == 1 and "line 3, column 1" in done.stderr


@pytest.mark.parametrize(
    ("command", "ending"),
    [(["demo", "--rate", "50"], signal.SIGINT), (["services"], signal.SIGKILL)],
    ids=["demo, Ctrl-C", "services, killed"],
)
def test_no_process_is_left_behind(command, ending, tmp_path):
    if command == ["services"]:
        command = [*command, "--kafka-port", str(free_port()), "--redis-port", str(free_port())]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([*ADBANDIT, *command], stderr=subprocess.PIPE, env=environment) as parent:
        next(line for line in parent.stderr if b"impressions" in line or b"ready" in line)
        children = psutil.Process(parent.pid).children(recursive=True)
        assert {"java", "redis-server"} <= {child.name() for child in children}
        parent.send_signal(ending)

    def still_running(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    eventually(lambda: list(filter(still_running, children)), equals=[])
    assert ending == signal.SIGKILL or not list(tmp_path.glob("adbandit-*"))


def test_services_outlive_the_terminal_under_nohup_and_keep_their_folder(tmp_path):
    kafka, redis = free_port(), free_port()
    command = [
        *ADBANDIT,
        "services",
        "--dir",
        tmp_path,
        "--kafka-port",
        kafka,
        "--redis-port",
        redis,
    ]
    flags = ["--kafka-bootstrap-servers", f"127.0.0.1:{kafka}"]
    flags += ["--redis-url", f"redis://127.0.0.1:{redis}"]
    for use in (["campaign", "create", "spring", "--arm", "A"], ["audit", "spring"]):
        with subprocess.Popen(["nohup", *map(str, command)], stderr=subprocess.PIPE) as services:
            try:
                next(line for line in services.stderr if b"ready" in line)
                services.send_signal(signal.SIGHUP)
                run_command(*use, *flags)
                assert services.poll() is None
            finally:
                services.terminate()


def test_produce_sends_their_shapes_and_passes_over_foreign_records(make_world, tmp_path):
    paths = {"impression_id": "imp.1.id", "campaign": "imp.0"}
    world = make_world(impression_fields=paths, feedback_fields=paths)
    file = write_sample(tmp_path / "spring.csv")
    producer = world.start_command("produce", file, "--rows", 200)
    said(producer, "No worker answers")
    world.send(world.topics.decisions, None, b"hello", {}, key=b"other")
    world.start_worker()
    assert producer.process.wait(60) == 0
    world.settle()
    assert world.total("shown") == 200 and world.total("clicks") > 0


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "install", "--no-deps"]
    subprocess.run([*pip, "--target", tmp_path / "site", ROOT], check=True)
    where = "import adbandit; print(adbandit.__file__)"
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert b"/site/" in subprocess.check_output([sys.executable, "-c", where], **options)
    output = subprocess.check_output([*ADBANDIT, "demo", "--rows", "500", "--json"], **options)
    assert json.loads(output)["impressions"] == 500
    assert (tmp_path / "site/adbandit/dashboard/static/app.js").exists()


def test_produce_creates_the_campaign_waits_for_a_worker_and_adds_on_a_second_run(world, tmp_path):
    file = write_sample(tmp_path / "spring.csv")
    first = world.start_command("produce", file, "--rows", 200)
    said(first, "No worker answers")
    world.start_worker()
    assert first.process.wait(60) == 0
    clicks = world.total("clicks")
    second = world.json("produce", file, "--rows", 100, "--rate", 200)
    assert (world.total("shown"), world.total("clicks")) == (300, clicks + second["clicks"])
    assert "runs adaptive" in world.run("produce", file, "--policy", "ucb", status=1).stderr
