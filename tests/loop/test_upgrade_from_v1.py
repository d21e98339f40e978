"""What version 0.1.0 has stored, written by that very commit, under today's code."""

import subprocess
import sys
from itertools import count

import pytest

from schemas.errors import UnavailableError
from tests.support.releases import environment_of
from tests.support.world import said
from worker.store.migrations import migrate, pending_migration

RELEASE = "047ca20"
NOT_COMPARED = {
    # These depend on when the report is made.
    *("workers", "lag", "warnings"),
    # These are estimates, whose method has changed since the release.
    *("winner", "lift", "chance_best", "best"),
    # These are new.
    *("repeated", "time_replaced", "leader", "verdict", "horizon_seconds", "judged_shown"),
    *("attributes", "audiences", "like_for_like", "like_for_like_low", "like_for_like_high"),
    *("goal", "conversion_window", "tracked_shown", "conversions", "revenue", "positions"),
    *("conversion_rate", "conversion_rate_low", "conversion_rate_high", "conversion_outcomes"),
    *("revenue_per_thousand", "revenue_per_thousand_low", "revenue_per_thousand_high"),
    *("conversion_delay_seconds", "unlisted_arms", "status", "starts", "ends", "min_share"),
    *("is_young", "summary", "gain", "currency", "mixed_currencies", "skipped_by_cause"),
    *("strangers", "prove", "proof", "winner_since", "winner_withdrawn", "tie", "most_to_gain"),
    *("gain_low", "lift_source", "lift_obstacle", "lift_withdrawn_at"),
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return environment_of(RELEASE, tmp_path_factory.mktemp("released"))


def fold_with(released, world):
    """The released worker would fold by itself, but only after half a minute."""
    source = """
from schemas.settings import Settings
from worker import history
from worker.servers import Servers
from worker.store.snapshot import read_snapshots
servers = Servers(Settings())
campaign = servers.definitions.get("spring")
[snapshot] = read_snapshots(servers.redis, [campaign])
servers.counting.fold(campaign, snapshot, history.folded(snapshot))
"""
    subprocess.run([sys.executable, "-P", "-c", source], env=world.env | released, check=True)


@pytest.fixture
def old_worker(world, released):
    """With folded and recent counts, segments, a holdout, and every kind of decision."""
    for name in ("spring", "{idle}"):
        world.run(
            "campaign", "create", name, "--arm", "A", "--arm", "é", "--holdout", 0.3, env=released
        )
    worker = world.start_worker(env=released)
    world.first = world.decide(*range(100), segment="de")
    world.click(*range(0, 100, 4), 0, "nobody")
    world.click(1, 4, type="not_shown")
    world.settle()
    fold_with(released, world)
    world.impress("no ad", eligible_arms=[])
    world.decide(*range(100, 150), segment="fr")
    world.click(100, 2)
    for value in (5, "not a number"):
        world.click(100, type="conversion", value=value)
    world.click("gave up", type="not_shown")
    world.settle()
    return worker


def compared(part):
    if isinstance(part, dict):
        return {key: compared(value) for key, value in part.items() if key not in NOT_COMPARED}
    return list(map(compared, part)) if isinstance(part, list) else part


def everything(world, **options):
    reports = compared(world.json("stats", **options)["campaigns"])
    return reports, compared(world.json("stats", "--since", "2000-01-01", **options)["campaigns"])


def v1_keys(world):
    return [key for key in world.redis_keys() if "}:v1:" in key and world.redis.type(key) != "set"]


def test_a_new_worker_takes_over_from_a_running_old_one(world, old_worker, released):
    assert "0.1.0" in world.run("check").stdout
    assert "still running" in world.run("stats", status=1).stderr
    assert v1_keys(world)
    before = everything(world, env=released)

    worker = world.start_worker()
    said(worker, "Migrated 2 campaigns")
    world.impress(*range(50))
    assert old_worker.process.wait(60) == 1
    assert world.decide(*range(100), segment="other") == world.first
    assert everything(world) == before and v1_keys(world) == []
    tally = world.state().as_last_written()
    assert tally.values.names[:2] == [("segment", "de"), ("segment", "fr")]
    by_segment = tally.pairs.replace(arm=0 * tally.pairs["arm"]).summed()
    assert by_segment.rows("value", "shown", "clicks") == [[1, 98, 25], [2, 50, 1]]

    for command in (
        ["worker"],
        ["rebuild", "--all"],
        ["campaign", "create", "new", "--arm", "A"],
        ["campaign", "delete", "spring", "--yes"],
    ):
        world.run(*command, env=released, status=1)
    assert everything(world) == before
    world.run("audit", "spring")

    # Old decisions take new feedback: a first click, and a click that is taken back.
    world.click(3, 149)
    world.click(8, type="not_shown")
    # They earn no conversions, since they were made without a window for that.
    world.campaigns().change("spring", lambda _: {"goal": "revenue"})
    world.decide("new")
    world.click(100, "new", type="conversion", event_id="order", value=2)
    world.settle()
    assert (world.total("revenue"), world.outcomes()["skipped"]) == (2_000_000, 3)
    assert world.read(world.topics.dead_letters) == []
    world.run("audit", "spring")
    exported = world.json("export", "spring", world.folder / "spring.csv")
    assert [exported[total] for total in ("shown", "clicks", "conversions")] == [
        world.total(total) for total in ("shown", "clicks", "conversions")
    ]
    assert exported["rows_without_eligible_arms"] == exported["shown"] - 1
    before = everything(world)
    world.run("rebuild", "spring")
    # Only a recount can tell that the valid record which 0.1.0 skipped was a conversion.
    [spring] = (report for report in before[0] if report["campaign"] == "spring")
    spring["skipped"] -= 1
    assert everything(world) == before


def test_an_interrupted_migration_is_finished_with_no_history_in_kafka(
    world, old_worker, released, monkeypatch
):
    old_worker.stop()
    before = everything(world, env=released)
    for topic in (world.topics.decisions, world.topics.feedback):
        world.expire(topic)
    saved = {key: world.store.command("DUMP", key) for key in world.redis_keys()}
    call, tallies = world.store.call, []

    # The migration is cut off before each of its calls in turn, and then run twice.
    for cut_at in count():
        world.redis.delete(*world.redis_keys())
        for key, value in saved.items():
            world.store.command("RESTORE", key, 0, value)
        calls = count()

        def until_the_cut(*arguments, calls=calls, cut_at=cut_at):
            if next(calls) == cut_at:
                raise UnavailableError("cut off")
            return call(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(world.store, "call", until_the_cut)
            try:
                migrate(world.store)
                break
            except UnavailableError:
                assert pending_migration(world.store)
        migrate(world.store)
        migrate(world.store)
        tally = world.state().as_last_written()
        tables = [table.rows() for table in (tally.timeline, tally.days, tally.pairs)]
        tallies.append((tally.totals, tally.counts, tables))
        assert v1_keys(world) == [] and world.definitions.all().keys() == {"spring", "{idle}"}
    assert cut_at > 6 and all(each == tallies[0] for each in tallies)
    assert everything(world) == before

    # In a Cluster, one campaign's shard alone can go back to before its migration.
    world.redis.delete(*(key for key in world.redis_keys() if "spring" in key))
    for key, value in saved.items():
        if "spring" in key:
            world.store.command("RESTORE", key, 0, value)
    world.start_worker()
    assert world.decide("gave up")[0]["not_shown"]
    world.click(3, 8, 149)
    world.settle()
    stats, was = world.json("stats", "spring"), before[0][0]
    assert (stats["shown"], stats["clicks"]) == (was["shown"], was["clicks"] + 2)
    assert stats["click_outcomes"]["duplicate"] == was["click_outcomes"]["duplicate"] + 1


def test_a_command_migrates_when_no_old_worker_runs(world, released):
    world.run("campaign", "create", "spring", "--arm", "A", env=released)
    (file := world.folder / "campaigns.toml").write_text('campaigns.spring.arms = ["A", "B"]')
    assert "0.1.0" in world.run("campaign", "apply", file, "--dry-run", status=1).stderr
    assert v1_keys(world)
    world.run("campaign", "apply", file)
    assert world.definitions.get("spring").arms == ["A", "B"]
