import shutil
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect, sync_playwright

from adbandit.services.local import LocalRedis, running
from adbandit.services.process import search_path
from schemas.campaign import Campaign
from tests.support.ports import free_port
from tests.support.world import ADBANDIT, said

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=30_000)


def start_dashboard(world):
    port = free_port()
    said(world.start(*ADBANDIT, "dashboard", "--port", port), "The dashboard is at")
    return f"http://127.0.0.1:{port}/"


@pytest.fixture(scope="module")
def browser():
    path = search_path()
    with sync_playwright() as playwright:
        installed = shutil.which("chromium", path=path) or shutil.which("google-chrome", path=path)
        yield playwright.chromium.launch(executable_path=installed, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    addresses, requested, errors = [], [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))

    def open_dashboard(world):
        addresses.append(start_dashboard(world))
        page.goto(addresses[0])
        return page

    yield open_dashboard
    page.screenshot(path=tmp_path / "dashboard.png")
    page.close()
    assert errors == []
    assert [url for url in requested if not url.startswith((*addresses, "data:"))] == []


def test_it_updates_by_itself_and_markup_stays_text(world, visit):
    world.layout()
    page = visit(world)
    expect(page.get_by_text("No campaigns yet")).to_be_visible()
    expect(page.get_by_text("No workers")).to_be_visible()

    world.create(MARKUP, [MARKUP, "plain"])
    world.start_worker()
    world.decide(*range(120), campaign=MARKUP, segment=MARKUP)
    expect(page.locator(".tiles strong").first).to_have_text("120")
    expect(page.get_by_text("1 worker")).to_be_visible()
    expect(page.get_by_text("No winner yet: there are no clicks.")).to_be_visible()
    expect(page.get_by_role("cell", name=MARKUP).first).to_be_visible()
    expect(page.get_by_role("img", name="Share of traffic over time")).to_be_visible()
    assert (page.locator("img, b").count(), page.title()) == (0, "adbandit")


def test_no_campaigns_is_an_invitation(world, visit):
    expect(visit(world).get_by_text("adbandit campaign create")).to_be_visible()


def test_it_says_when_redis_is_down_and_recovers(make_world, visit, tmp_path):
    redis = LocalRedis(tmp_path / "redis", free_port())
    page = visit(make_world(redis_url=redis.url))
    expect(page.get_by_role("alert")).to_contain_text("is unavailable")
    with running([redis], keep_data=False):
        expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.get_by_role("alert")).to_contain_text("is unavailable")


def test_a_thousand_campaigns(world, visit):
    for number in range(1000):
        campaign = Campaign(name=f"line-{number}", generation=1, arms=list("ABCDEFGHIJ"), starts={})
        world.definitions.save(campaign, None, from_nothing=True)
    page = visit(world)
    expect(page.get_by_text("and 900 more")).to_be_visible()
    page.get_by_role("searchbox").fill("line-987")
    page.get_by_role("link", name="line-987").click()
    expect(page.get_by_role("heading", name="line-987")).to_be_visible()

    def seconds_for_an_overview():
        began = time.monotonic()
        urlopen(page.url.partition("#")[0] + "api/overview").read()
        return time.monotonic() - began

    assert min(seconds_for_an_overview() for _ in range(5)) < 1


def test_it_is_read_only_and_answers_no_foreign_host_name(world):
    url = start_dashboard(world) + "api/overview"
    assert urlopen(url).status == 200
    for request, status in (
        (Request(url, b""), 501),
        (Request(url, headers={"Host": "other.example"}), 403),
    ):
        with pytest.raises(HTTPError, match=str(status)):
            urlopen(request)
