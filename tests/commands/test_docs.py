"""The docs' own examples, run as written."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from adbandit.campaigns.file import read_campaign_file
from adbandit.services.jars import write_console_tools
from adbandit.services.process import search_path
from tests.support.servers import ROOT, program

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def run_as_written(script, world, path, stdin=""):
    """Only the addresses and the namespace are changed, to those of the test."""
    redis_port = urlsplit(world.settings.redis_url.get_secret_value()).port
    script = re.sub(r"\badbandit(?=[.:])", world.settings.namespace, script)
    script = script.replace("127.0.0.1:9092", world.settings.kafka_bootstrap_servers)
    script = script.replace("redis-cli", f"redis-cli -p {redis_port}")
    env = world.env | {"PATH": f"{path}:{search_path()}"}
    return subprocess.check_output(["sh", "-ec", script], env=env, input=stdin, text=True)


def test_a_client_that_knows_only_the_docs(world, tmp_path):
    [script] = [block for block in blocks("integration.md", "sh") if "HGETALL" in block]
    world.start_worker()
    output = run_as_written(script, world, write_console_tools(tmp_path / "bin"))
    [arm] = re.findall(r'"arm":"(.*?)"', output)
    assert f"\n{arm}\n" in output
    world.settle()
    assert world.counts("clicks") == {arm: 1}


@pytest.mark.extra
def test_the_kcat_lines(world):
    send, read = re.findall(r"`(kcat .*?)`", (ROOT / "docs/integration.md").read_text())
    folder = Path(program("kcat")).parent
    world.create()
    world.start_worker()
    events = [json.dumps({"impression_id": id_, "campaign": "spring"}) for id_ in ("i-1", "i-10")]
    run_as_written(send, world, folder, stdin="\n".join(events) + "\n")
    world.settle()
    decision = json.loads(run_as_written(read, world, folder))
    assert decision["impression_id"] == "i-1" and decision["arm"] in ("A", "B")
    assert world.total("shown") == 2


def test_the_campaign_file_example(tmp_path):
    (file := tmp_path / "campaigns.toml").write_text(blocks("operations.md", "toml")[0])
    assert read_campaign_file(file)["spring"].holdout == 0.05


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} → {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
