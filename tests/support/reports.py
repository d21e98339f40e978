"""Reports on tallies and on simulated runs."""

import io

from rich.console import Console

from adbandit.report.campaign import campaign_report
from adbandit.report.render import as_tables
from adbandit.simulator.play import play_scenario
from schemas.campaign import Campaign
from worker.core.state import State


def report_of(tally, campaign=None, **terms):
    campaign = campaign or Campaign(name="spring", generation=1, arms=tally.arms, **terms)
    return campaign_report(campaign, State(tally, tally.read_to, tally.read_to))


def played(scenario, policy="adaptive", seed=0):
    run = play_scenario(scenario, policy, seed)
    return report_of(run.tally, run.campaign)


def covers(report, truths):
    pairs = zip(report["arms"], truths, strict=True)
    return all(arm["like_for_like_low"] < truth < arm["like_for_like_high"] for arm, truth in pairs)


def printed(report):
    pipeline = {"workers": 1, "lag": {"impressions": 0, "feedback": 0}}
    pipeline |= {"waiting": {}, "problems": []}
    console = Console(width=80, file=io.StringIO())
    console.print(as_tables([report], pipeline | {"dead_letters": {}, "dead_letters_error": None}))
    return console.file.getvalue()
