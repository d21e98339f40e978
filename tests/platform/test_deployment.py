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
from tests.support.gateway import PATIENT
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
    shop = ["produce", "--sample", "endless-shop", "--policy", "adaptive"]
    assert services["producer"]["command"] == shop
    assert compose_services(RATE="5")["producer"]["command"] == [*shop, "--rate", "5"]
    assert compose_services(ROWS="9")["producer"]["command"] == [*shop, "--rows", "9"]


@pytest.mark.extra
def test_composes_own_commands_and_environment_play_a_users_file(tmp_path):
    (csv := tmp_path / "my clicks.csv").write_text("A,B\n" + "0,1\n" * 200)
    text = json.dumps(compose_services(CSV=str(csv), POLICY="ucb"))
    ports = {port: free_port() for port in (19092, 9092, 9093, 6379, 9464, 8080, 8000)}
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

        # The README's request, which is for a campaign of the made-up shop.
        world.create("sample-offer")
        services["gateway"]["environment"] |= PATIENT
        start("gateway")
        [curl] = re.findall(r"^curl .*?[^\\]$", (ROOT / "README.md").read_text(), re.M | re.S)
        answer = subprocess.check_output(curl.replace("8000", str(ports[8000])), shell=True)
        assert world.counts("shown", "sample-offer") == {json.loads(answer)["arm"]: 1}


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


def test_the_workflow_gives_each_play_an_end():
    plays = re.findall(r".*--exit-code-from.*", (ROOT / ".github/workflows/ci.yml").read_text())
    assert plays and all(re.match(r" *(ROWS|CSV)=", play) for play in plays)


def test_the_kubernetes_manifest_fits_its_schema_and_our_settings():
    text = (ROOT / "deploy/kubernetes.yaml").read_text()
    worker, gateway, service = manifests = list(yaml.safe_load_all(text))
    version = kubernetes_validate.utils.latest_version()
    for manifest in manifests:
        kubernetes_validate.validate(manifest, version, strict=True)
    for deployment in (worker, gateway):
        [container] = deployment["spec"]["template"]["spec"]["containers"]
        names = {each["name"].removeprefix("ADBANDIT_").lower() for each in container["env"]}
        assert names - Settings.model_fields.keys() == {"secrets_dir"}
    assert service["spec"]["selector"] == gateway["spec"]["template"]["metadata"]["labels"]
