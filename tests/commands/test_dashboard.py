"""The dashboard in Chromium. Each test leaves a screenshot in its temporary folder."""

import re
import shutil
import signal
from contextlib import closing, contextmanager
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect, sync_playwright

from adbandit import Bandit
from adbandit.services.local import LocalRedis, running
from adbandit.services.process import search_path
from tests.support.ports import free_port
from tests.support.repairs import fenced_draft
from tests.support.scenes import played, store
from tests.support.waiting import eventually
from tests.support.world import World, said
from worker.replay.restore import _alive
from worker.store.presence import Presence

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>`x`'
LONG = "Spring sale 2027, all of Europe, returning customers, the wide banner, variant "
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 800}

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=30_000)


def with_dashboard(world):
    port = free_port()
    world.dashboard = world.start_command("dashboard", "--port", port)
    world.url = f"http://127.0.0.1:{port}/"
    said(world.dashboard, "The dashboard is at")
    return world


@contextmanager
def new_world(folder, kafka_address, redis_url):
    given = {"kafka_bootstrap_servers": kafka_address, "redis_url": redis_url}
    with closing(World(folder, forks=True, **given)) as world:
        world.layout()
        yield world


@pytest.fixture(scope="module")
def still(tmp_path_factory, kafka_address, redis_url):
    """Campaigns with a past, and no worker."""

    def by_device(arm, impression, _):
        liked = "Red" if impression["context"]["device"] == "phone" else "Green"
        return 0.3 if arm == liked else 0.03

    def device(n):
        return {"context": {"device": "phone" if n % 4 else "desktop"}}

    def mostly_dull(n):
        return {"segment": "Zürich"} | ({"eligible_arms": ["Dull"]} if n % 2 else {})

    def steps(arm, _, second):
        return 0.4 if (arm == "Early") == (second < 10) else 0.05

    shop = {"goal": "revenue", "policy": "adaptive", "holdout": 0.2}
    shop |= {"context": {"device": "category"}, "order": 20, "per_second": 400}
    flights = {"Later": {"starts": "2999-03-01T09:00:00Z", "min_share": 0.125}}
    many = [f"Ad {n} with a name of several words" for n in range(200)]
    scenes = {
        "shop": played(
            ["Red", "Green", "Blue", "Later"], by_device, device, flights=flights, **shop
        ),
        "Zürich": played(
            ["Dull", "Bright"],
            lambda arm, *_: 0.3 if arm == "Bright" else 0.03,
            mostly_dull,
            seconds=5,
            holdout=0.004,
        ),
        "many": played(many, lambda *_: 0.1, seconds=4),
        "steps": played(["Early", "Late"], steps),
        "slots": played(list("ABC"), lambda *_: 0.3, lambda _: {"slots": 2}, seconds=3),
        MARKUP: played([MARKUP, "plain"], lambda *_: 0.2, lambda _: {"segment": MARKUP}, seconds=1),
    }
    scenes |= {LONG + letter: Bandit(["A"]) for letter in "AB"}
    scenes |= {f"tail {number}": Bandit(["A"]) for number in range(40)}
    with new_world(tmp_path_factory.mktemp("still"), kafka_address, redis_url) as world:
        for name, bandit in scenes.items():
            store(world, name, bandit)
        yield with_dashboard(world)


@pytest.fixture(scope="module")
def live(tmp_path_factory, kafka_address):
    """A worker, and a Redis that a test may harm, as long as it mends it."""
    folder = tmp_path_factory.mktemp("live")
    redis = LocalRedis(folder / "redis", free_port())
    with running([redis], keep_data=False), new_world(folder, kafka_address, redis.url) as world:
        world.server = redis
        world.create()
        world.worker = world.start_worker()
        world.decide(*range(50))
        yield with_dashboard(world)


@pytest.fixture(scope="module")
def browser():
    path = search_path()
    with sync_playwright() as playwright:
        installed = shutil.which("chromium", path=path) or shutil.which("google-chrome", path=path)
        yield playwright.chromium.launch(executable_path=installed, args=[*QUIET, "--disable-gpu"])


@pytest.fixture(scope="module")
def tab(browser):
    """One for all the tests, since a new one costs more than most of them do."""
    page = browser.new_page()
    page.clock.install()
    page.requested, page.errors = [], []
    page.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", lambda error: page.errors.append(error))
    return page


@pytest.fixture
def visit(tab, tmp_path):
    addresses = []
    tab.set_viewport_size(DESKTOP)
    tab.emulate_media(color_scheme="light")
    tab.requested, tab.errors = [], []

    def open_dashboard(world, **choices):
        addresses.append(world.url)
        tab.goto(f"{world.url}#{urlencode(choices)}")
        refresh(tab)
        return tab

    yield open_dashboard
    tab.screenshot(path=tmp_path / "dashboard.jpg")
    tab.goto("about:blank")
    assert tab.errors == []
    assert [url for url in tab.requested if not url.startswith((*addresses, "data:"))] == []


def answered(page):
    page.wait_for_selector("main:not([data-asking])", state="attached")


def refresh(page):
    """As when the reader comes back to the tab."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    answered(page)


def until(page, selector, words):
    eventually(lambda: refresh(page) or words in page.inner_text(selector))


def until_healthy(page):
    eventually(lambda: refresh(page) or page.inner_text("#problems"), equals="")
    assert page.locator("#lights .bad").count() == 0


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()
    answered(page)


def rows(page, table):
    """Each row by its columns' headings, with spaces for line breaks."""
    head, *body = page.get_by_role("table", name=table, exact=True).evaluate(
        "t => [...t.rows].map(r => [...r.cells].map(c => c.innerText.replace(/\\s+/g, ' ').trim()))"
    )
    return [dict(zip(head, row, strict=True)) for row in body]


def tile(page, label):
    return page.locator(".tiles > div", has=page.get_by_text(label, exact=True)).locator("strong")


def test_a_new_namespace_is_an_invitation_and_then_updates_by_itself(world, visit):
    world.layout()
    page = visit(with_dashboard(world))
    until(page, "main", "No campaigns yet")
    assert "adbandit campaign create" in page.inner_text("main")
    assert "No worker is running" in page.inner_text("#problems")
    world.create()
    page.clock.fast_forward(2000)
    expect(page.locator("#summary")).to_have_text("No ad has been shown yet.")


def test_a_full_redis_is_red_and_says_what_to_do(live, visit):
    until_healthy(page := visit(live, campaign="spring"))
    live.redis.config_set("maxmemory", 1)
    try:
        until(page, "#problems", "Redis is full")
        live.impress("while full")
        until(page, "#problems", "The worker is waiting")
        for told in (page.inner_text("#problems"), live.run("stats").stdout):
            assert "is full, so impressions wait" in told and "maxmemory" in told
            assert f"-{live.worker.process.pid}-" in told
        bad = page.locator("#lights .bad").all_inner_texts()
        assert bad == ["Redis full", "1 of 1 worker waiting"]
    finally:
        live.redis.config_set("maxmemory", 0)
    until_healthy(page)


def test_a_repair_is_red(live, visit):
    page = visit(live, campaign="spring")
    with _alive(Presence(live.store)) as repairer:
        fenced_draft(live.store, "spring", repairer=repairer)
        until(page, "#lights", "Redis in repair")
        for told in (page.inner_text("#problems"), live.run("stats").stdout):
            assert "Impressions for 'spring' get no ad while" in told
        assert "until this campaign is repaired" in page.inner_text("#summary")
        assert "in repair" in page.inner_text("nav")
    until_healthy(page)


def test_each_worker_has_its_own_reason(live, visit):
    nowhere = f"127.0.0.1:{free_port()}"
    lost = live.start_worker(env={"ADBANDIT_KAFKA_BOOTSTRAP_SERVERS": nowhere})
    page = visit(live, campaign="spring")
    until(page, "#problems", f"1 of 2 workers is waiting: Kafka at {nowhere} is unavailable")
    [worker] = live.json("stats")["waiting"]
    assert f"-{lost.process.pid}-" in worker and worker in page.inner_text("#problems")
    lost.stop(0)
    until_healthy(page)


def test_with_every_ad_paused_it_says_so_and_counts_who_got_no_ad(live, visit):
    live.create("stopped", ["A"])
    live.decide(*range(30), campaign="stopped")
    live.campaigns().change("stopped", lambda _: {"paused": ["A"]})
    live.decide(*range(30, 42), campaign="stopped")
    page = visit(live, campaign="stopped")
    until(page, "#summary.bad", "No ad is running, so impressions get no ad (12 so far).")
    assert (tile(page, "Shown").inner_text(), tile(page, "Got no ad").inner_text()) == ("30", "12")
    assert [(row["Ad"], row["Share now"]) for row in rows(page, "Ads")] == [("A paused", "–")]
    assert live.json("stats", "stopped")["arms"][0]["share"] == 0
    until(page, "nav", "no ad running")


def test_a_restart_of_redis_is_told_and_leaves_an_idle_campaign_as_it_was(live, visit):
    def switching(n):
        switching.count += 1
        return {"eligible_arms": ["A" if switching.count <= 3000 else "B"]}

    switching.count = 0
    store(live, "idle", played(["A", "B"], lambda *_: 0.1, switching), publish=True)
    page = visit(live, campaign="idle")

    def picture():
        return page.inner_html(".pair"), {row["Share now"] for row in rows(page, "Ads")}

    before, written_at = picture(), live.state("idle").written_at
    assert before[1] == {"100.0%", "0.0%"} and "none for 6" in page.inner_text(".tiles")
    live.server.stop()
    until(page, "#problems", "is unavailable")
    assert "The figures below are from" in page.inner_text("#problems")
    assert page.locator("#lights .good").count() == 0
    live.server.start()
    live.store.close()
    eventually(lambda: live.state("idle").written_at > written_at)
    until_healthy(page)
    assert picture() == before


def test_an_emptied_redis_is_not_taken_for_a_new_one(live, visit):
    until_healthy(page := visit(live, campaign="spring"))
    live.redis.flushall()
    until(page, "main", "Redis has lost the campaign “spring”")
    until(page, "#problems", "The worker is waiting: Redis has lost campaigns")
    page = visit(live)
    assert "No campaigns yet" not in page.inner_text("main")
    assert "Redis lost data" in page.locator("#lights .bad").all_inner_texts()
    for told in (page.inner_text("#problems"), live.run("stats").stdout):
        assert "adbandit rebuild --all" in told and "There are no campaigns" not in told
    assert "Redis has lost the campaign" in live.run("stats", "spring", status=1).stderr
    live.run("rebuild", "--all")
    until_healthy(page)


def test_dead_letters_are_counted_by_reason(live, visit):
    live.impress("a", "b", campaign="mistyped")
    page = visit(live, campaign="spring")
    until(page, "#lights", "2 dead letters")
    assert "2 unknown_campaign" in page.get_by_role("region", name="Dead letters").inner_text()


def test_when_its_server_hangs_the_lights_go_out_and_it_says_how_old_it_is(still, visit):
    page = visit(still, campaign="shop")
    updated = re.fullmatch(r"Updated (\d\d:\d\d):\d\d", page.inner_text("#updated"))
    assert updated and page.locator("#lights .good").count()
    still.dashboard.process.send_signal(signal.SIGSTOP)
    try:
        page.clock.run_for(8000)
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        expect(page.locator("#updated")).to_contain_text("Last updated")
        assert page.locator("#lights .good").count() == 0
        page.get_by_role("link", name="steps").click()
        expect(page.locator("main")).to_be_empty()
    finally:
        still.dashboard.process.send_signal(signal.SIGCONT)
    expect(page.get_by_role("heading", name="steps")).to_be_visible()
    assert "does not answer" not in page.inner_text("#problems")


def test_the_address_names_the_campaign_and_a_wrong_one_shows_no_numbers(still, visit):
    page = visit(still)
    assert page.url.endswith("#campaign=shop") and page.title() == "shop · adbandit"
    store(still, "brief", Bandit(["A"]))
    assert visit(still, campaign="brief").inner_text("h1") == "brief"
    still.definitions.remove(still.definitions.get("brief"))
    for name in ("brief", "shpo"):
        visit(still, campaign=name)
        assert f"There is no campaign “{name}”" in page.inner_text("main")
        assert page.locator(".tiles, table").count() == 0 and page.url.endswith(name)
    assert "ads_page: must be a whole number" in visit(still, ads_page="x").inner_text("main")


def test_it_leads_with_the_same_sentence_and_figures_as_stats(still, visit):
    page, stats = visit(still, campaign="shop"), still.json("stats", "shop")
    assert page.inner_text("#summary") == stats["summary"]
    assert re.fullmatch(r"“Red” is the winner .* least [\d,]+ more in revenue .*", stats["summary"])
    assert tile(page, "Revenue").inner_text() == f"{stats['revenue']:,.2f}"
    assert tile(page, "Lift in revenue over an even split").inner_text() == (
        f"{stats['lift']['value']:+.1%}"
    )
    first, red = rows(page, "Ads")[0], stats["arms"][0]
    assert (first["Ad"], first["Chance best"]) == ("Red winner", ">99.9%")
    for column, key in (
        ("Like for like", "like_for_like"),
        ("Revenue per 1,000 shows", "revenue_per_thousand"),
    ):
        # The interval is written out, so it takes no hovering.
        interval = f"{red[key + '_low']:,.0f}–{red[key + '_high']:,.0f}"
        assert first[column] == f"{red[key]:,.2f} {interval}"


def test_audiences_flights_and_slots(still, visit):
    page = visit(still, campaign="shop")
    best = {row["device"].split()[0]: row["Best ad"] for row in rows(page, "Ads by audience")}
    assert best["phone"].startswith("Red chance") and best["desktop"].startswith("Green chance")
    [flight] = rows(page, "Flights")
    assert [*flight.values()] == ["Later waiting", "2999-03-01 09:00:00", "–", "12.5%", "–"]
    first, second = rows(visit(still, campaign="slots"), "Slots")
    assert (first["Position"], first["Shown"], first["Worth"]) == ("Slot 1", "900", "100%")
    worth, low, high = map(int, re.findall(r"\d+", second["Worth"]))
    assert 35 < worth < 65 and low < worth < high


def test_a_segment_gives_its_best_ad_and_a_small_holdout_is_not_zero(still, visit):
    page = visit(still, campaign="Zürich")
    [segment] = rows(page, "Ads by audience")
    assert still.json("stats", "Zürich")["segments"][0]["most_shown"] == "Dull"
    assert segment["Best ad"].startswith("Bright")
    assert "holdout 0.4%" in page.inner_text("hgroup")


def test_each_ads_rate_over_time(still, visit):
    page = visit(still, campaign="steps")
    lines = page.get_by_role("img", name="Click rate over time").locator(".line")
    assert lines.count() == 2
    press(page, "Early")
    rates = [float(row["Click rate"][:-1]) for row in rows(page, "The chosen ad over time")]
    assert lines.count() == 1 and rates[0] > 30 and rates[-1] < 10


def test_all_of_200_ads_are_reached_by_paging_sorting_and_search(still, visit):
    def numbers():
        return [int(row["Ad"].split()[1]) for row in rows(page, "Ads")]

    page, seen = visit(still, campaign="many", sort="arm"), []
    for _ in range(10):
        seen += numbers()
        page.get_by_role("button", name="Next ads").dispatch_event("click")
        answered(page)
    assert seen == list(range(200)) and "181–200 of 200" in page.inner_text("main")
    shown = sorted(arm["shown"] for arm in still.json("stats", "many")["arms"])
    for expected in (shown[:-21:-1], shown[:20]):
        page.get_by_role("columnheader", name="Shown").get_by_role("button").click()
        answered(page)
        assert [int(row["Shown"]) for row in rows(page, "Ads")] == expected
    page.get_by_role("searchbox", name="Find an ad").fill("WORDS 187")
    answered(page)
    page.reload()
    refresh(page)
    assert numbers() == [187]
    expect(page.get_by_role("searchbox", name="Find an ad")).to_have_value("WORDS 187")


def test_campaigns_are_found_without_accents_and_long_names_are_whole(still, visit):
    page = visit(still)
    names = page.locator("nav bdi")
    assert "Zürich" not in names.all_inner_texts()
    press(page, "Next campaigns")
    assert "Zürich" in names.all_inner_texts()
    page.get_by_role("searchbox", name="Find a campaign").fill("zurich")
    expect(names).to_have_text(["Zürich"])
    page.get_by_role("searchbox", name="Find a campaign").fill("spring")
    expect(names).to_have_text([LONG + "A", LONG + "B"])
    for link in page.locator("nav a").all():
        assert link.evaluate("a => a.scrollWidth <= a.clientWidth && a.offsetHeight > 70")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_names_and_axes_can_be_read(still, visit, scheme):
    page = visit(still, campaign="many")
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme=scheme)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    sizes = "all => all.map(e => e.getBoundingClientRect()).map(r => [r.width, r.height])"
    names = page.locator("tbody th bdi").evaluate_all(sizes)
    assert len(names) == 20 and all(width > 60 and height < 110 for width, height in names)
    labels = page.locator(".axis span").evaluate_all(sizes)
    assert len(labels) == 12 and all(height >= 12 for _, height in labels)
    press(page, "Campaigns")
    page.get_by_role("link", name="shop").click()
    expect(page.get_by_role("heading", name="shop")).to_be_in_viewport()


def test_a_refresh_keeps_the_focus_and_the_sideways_scroll(live, visit):
    page = visit(live, campaign="spring", sort="shown")
    page.set_viewport_size(PHONE)
    last = rows(page, "Ads")[-1]["Ad"][0]
    scroller = page.get_by_role("group", name="Ads table")
    (button := scroller.get_by_role("button", name=last, exact=True)).focus()
    scroller.evaluate("e => e.scrollLeft = 100")
    live.decide(*range(1000, 1100), eligible_arms=[last])
    eventually(lambda: refresh(page) or rows(page, "Ads")[0]["Ad"][0], equals=last)
    expect(button).to_be_focused()
    assert scroller.evaluate("e => e.scrollLeft") == 100


def test_the_keyboard_reaches_the_campaign_and_works_its_controls(still, visit):
    page = visit(still, campaign="steps")
    for key in ("Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(":focus")).to_have_attribute("aria-pressed", "true")
    assert page.url.endswith("ad=Early")


def test_markup_in_names_stays_text(still, visit):
    page = visit(still, campaign=MARKUP, ad=MARKUP)
    assert (page.inner_text("h1"), page.title()) == (MARKUP, f"{MARKUP} · adbandit")
    assert rows(page, "Ads by audience")[0]["segment"].startswith(MARKUP)
    assert any(row["Ad"].startswith(MARKUP) for row in rows(page, "Ads"))
    assert page.locator("img, b, main code").count() == 0
    assert MARKUP * 2 in visit(still, campaign=MARKUP * 2).inner_text("main")
    assert page.locator("img, b").count() == 0


def test_it_is_read_only_and_answers_no_foreign_host_name(still):
    for path in ("", "app.js", "api/overview"):
        url = still.url + path
        with urlopen(url) as answer:
            assert answer.headers["Content-Security-Policy"].startswith("default-src 'self'")
            assert answer.headers["X-Content-Type-Options"] == "nosniff"
        for request, status in (
            (Request(url, b""), 405),
            (Request(url, headers={"Host": "other.example"}), 403),
        ):
            with pytest.raises(HTTPError, match=str(status)):
                urlopen(request)
