"""The compose file, the workflow and the manifest, as far as tests with no engine can go."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing

import kubernetes_validate
import pytest
import yaml

from adbandit.services.jars import KAFKA_VERSION
from adbandit.services.local import LocalRedis, running
from producer.click_file import ClickFile
from schemas.settings import Settings
from tests.support.ports import free_port
from tests.support.servers import ROOT, local_kafka, program
from tests.support.waiting import eventually
from tests.support.world import ADBANDIT, World, said


def compose_services(**variables):
    command = [program("docker-compose"), "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | variables))[
        "services"
    ]


@pytest.mark.extra
def test_compose_is_pinned_checked_and_on_loopback():
    services = compose_services()
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", [])} == {
        "127.0.0.1"
    }
    assert services["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"
    assert [name for name, service in services.items() if "healthcheck" not in service] == [
        "producer"
    ]
    assert not {"ports", "container_name"} & services["worker"].keys(), "so that it can be scaled"
    shop = ["produce", "--sample", "shop", "--policy", "adaptive"]
    assert services["producer"]["command"] == shop
    assert compose_services(RATE="5")["producer"]["command"] == [*shop, "--rate", "5"]


@pytest.mark.extra
def test_composes_own_commands_and_environment_play_a_users_file(tmp_path):
    (csv := tmp_path / "my clicks.csv").write_text("A,B\n" + "0,1\n" * 200)
    text = json.dumps(compose_services(CSV=str(csv), POLICY="ucb"))
    ports = {port: free_port() for port in (19092, 9092, 9093, 6379, 9464, 8080)}
    for port, local in ports.items():
        text = re.sub(rf"\b{port}\b", str(local), text)
    text = re.sub(r"\b(kafka|redis|0\.0\.0\.0)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
    services = json.loads(text)
    [mount] = services["producer"]["volumes"]

    kafka = local_kafka(tmp_path / "kafka", ports[9092])
    kafka.format_options = []
    kafka.properties = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): value
        for name, value in services["kafka"]["environment"].items()
    } | {"log.dirs": kafka.folder / "data"}
    redis = LocalRedis(tmp_path / "redis", ports[6379], services["redis"]["command"][1:])
    world = World(
        tmp_path, namespace="adbandit", kafka_bootstrap_servers=kafka.address, redis_url=redis.url
    )

    def start(name):
        command = [
            word.replace(mount["target"], mount["source"]) for word in services[name]["command"]
        ]
        child = world.start(*ADBANDIT, *command, env=services[name]["environment"])
        if check := services[name].get("healthcheck"):
            probe = [sys.executable, *check["test"][2:]]
            eventually(lambda: subprocess.run(probe, capture_output=True).returncode, equals=0)
        return child

    with running([kafka, redis], keep_data=False), closing(world):
        start("worker")
        start("dashboard")
        producer = start("producer")
        assert producer.process.wait(60) == 0
        said(producer, "clicks from 200 impressions")
        assert world.total("shown", f"{csv}-ucb") == 200


def test_the_workflow_expects_a_score_that_no_choice_of_ads_can_change(world, tmp_path):
    workflow = (ROOT / ".github/workflows/ci.yml").read_text()
    subprocess.run(["sh", "-c", re.search(r"printf .*", workflow)[0]], cwd=tmp_path, check=True)
    viewers = [set(map(bool, viewer)) for viewer in ClickFile(tmp_path / "my.csv")]
    assert all(len(viewer) == 1 for viewer in viewers), "each clicks on every ad or on none"
    assert {True} in viewers and {False} in viewers, "so too few and too many clicks both show"

    for _ in range(3):
        world.start_worker()
    output = world.run("produce", tmp_path / "my.csv", "--policy", "ucb").stdout
    assert re.search(r'grep "(ucb won .*)"', workflow)[1] in output


def test_the_kubernetes_manifest_fits_its_schema_and_our_settings():
    manifest = yaml.safe_load((ROOT / "deploy/kubernetes.yaml").read_text())
    kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), strict=True)
    [container] = manifest["spec"]["template"]["spec"]["containers"]
    names = {variable["name"].removeprefix("ADBANDIT_").lower() for variable in container["env"]}
    assert names - Settings.model_fields.keys() == {"secrets_dir"}
