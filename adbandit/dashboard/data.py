"""Reading what the page shows."""

from typing import Any, NamedTuple

from adbandit.dashboard.cache import Cache
from adbandit.dashboard.kafka_watch import KafkaWatch
from adbandit.report.analysis import Analysis
from adbandit.report.campaign import Report, report_from
from adbandit.report.history import History
from adbandit.report.pipeline import redis_health
from adbandit.report.problems import with_problems
from adbandit.report.warnings import crossed_campaigns, may_be_crossed, with_outside_warnings
from schemas.campaign import Campaign
from schemas.settings import Settings
from worker.store.claims import keep_claims
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.draft import read_repairs
from worker.store.presence import redis_now
from worker.store.states import read_states, read_totals


class MissingCampaignError(Exception):
    """Redis has no campaign of the name that was asked for."""


class Listed(NamedTuple):
    campaign: Campaign
    shown: int
    clicks: int
    has_running_ads: bool


class Detail(NamedTuple):
    analysis: Analysis
    history: History
    report: Report
    age_seconds: float = 0
    is_in_repair: bool = False


class Data:
    def __init__(self, redis: Connection, settings: Settings) -> None:
        self._redis, self._definitions = redis, Definitions(redis)
        self._kafka = KafkaWatch(redis, settings)
        self._lists, self._details = Cache[list[Listed]](), Cache[Detail]()
        self._crossed = Cache[dict[str, str]]()

    def close(self) -> None:
        self._kafka.close()

    def overview(self) -> tuple[dict[str, Any], list[Listed]]:
        """The pipeline's health is never taken from a cache."""
        names = self._definitions.names()
        pipeline = with_problems(redis_health(self._redis, names) | self._kafka.reading(names))
        return pipeline, self._lists.get(tuple(names), self._list)[0]

    def _list(self) -> list[Listed]:
        campaigns, now = list(self._definitions.all().values()), redis_now(self._redis)
        return [
            Listed(campaign, total["shown"], total["clicks"], bool(campaign.at(now).active))
            for campaign, total in zip(campaigns, read_totals(self._redis, campaigns), strict=True)
        ]

    def campaign(self, name: str, removed: bool) -> Detail:
        if not (campaign := self._definitions.get(name)):
            if name in self._kafka.reading(self._definitions.names())["lost_campaigns"]:
                raise MissingCampaignError(f"Redis has lost the campaign “{name}”.")
            raise MissingCampaignError(
                f"There is no campaign “{name}”. It may have been deleted, or the link mistyped."
            )
        key = name, campaign.version, removed
        detail, age = self._details.get(key, lambda: self._detail(campaign, removed))
        [repair] = read_repairs(self._redis, [name])
        crossed: dict[str, str] = {}
        if may_be_crossed(detail.analysis.state):
            crossed, _ = self._crossed.get(None, self._find_crossed)
        report = with_outside_warnings(detail.report, repair.fence, crossed)
        return detail._replace(
            report=report, age_seconds=age, is_in_repair=repair.fence is not None
        )

    def _detail(self, campaign: Campaign, removed: bool) -> Detail:
        analysis = Analysis.of(campaign, read_states(self._redis, [campaign])[0])
        keep_claims(self._redis, campaign, analysis.tally.claims, analysis.gains.claims)
        history = History(analysis.tally, campaign.goal)
        return Detail(analysis, history, report_from(analysis, removed))

    def _find_crossed(self) -> dict[str, str]:
        campaigns = self._definitions.all()
        states = read_states(self._redis, list(campaigns.values()), ["totals", "counts"])
        return crossed_campaigns(dict(zip(campaigns, states, strict=True)))
