"""Reports on tallies and on simulated runs."""

import io
import json

import numpy as np
from rich.console import Console

from adbandit import Bandit
from adbandit.report.campaign import campaign_report
from adbandit.report.render import as_tables
from adbandit.simulator.play import play_scenario
from schemas.campaign import Campaign
from worker.core.state import State
from worker.model.evidence import modelled_arms
from worker.verdict.goal import GoalView
from worker.verdict.lift import holdout_lift
from worker.verdict.ranking import rank
from worker.verdict.targeting import Untargeted


def report_of(tally, campaign=None, **terms):
    campaign = campaign or Campaign(name="spring", generation=1, arms=tally.arms, **terms)
    return campaign_report(campaign, State(tally, tally.read_to, tally.read_to))


def ranking_of(tally, active=None):
    """Of the whole timeline, by clicks."""
    active = np.arange(len(tally.arms)) if active is None else active
    fair = Untargeted(tally.timeline, np.zeros(len(tally.arms)))
    return rank(GoalView(tally, "clicks"), fair, modelled_arms(tally, active), active)


def lift_from(tally):
    return holdout_lift(tally.timeline, GoalView(tally, "clicks"), ranking_of(tally).swings)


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


class Visits:
    """A campaign in `Bandit`, whose viewers click at once with the rates that are given."""

    def __init__(self, arms, seed=0, tick_seconds=60, **terms):
        self.bandit, self.now = Bandit(list(arms), seed=seed, **terms), 1_790_000_000
        self.decisions, self._seconds, self._count = [], tick_seconds, 0
        self._rng = np.random.default_rng([seed, 1])

    def play(self, ticks, rates, size=1000, viewer=lambda n: {}):
        """The report after each tick. `rates` go by ad, or are a function of the decision."""
        rate_of = rates if callable(rates) else lambda decision: rates[decision["arm"]]
        reports = []
        for _ in range(ticks):
            numbers = range(self._count, self._count + size)
            asked = [{"impression_id": n} | viewer(n) for n in numbers]
            self.decisions, self._count = self.bandit.decide(asked, at=self.now), numbers.stop
            clicked = [each for each in self.decisions if self._rng.random() < rate_of(each)]
            clicks = [{"impression_id": each["impression_id"]} for each in clicked]
            self.bandit.feedback(clicks, at=self.now)
            self.now += self._seconds
            reports.append(self.stats())
        return reports

    def stats(self, **options):
        report = self.bandit.stats(at=self.now, **options)
        assert json.loads(json.dumps(report, allow_nan=False)) == report
        return report
