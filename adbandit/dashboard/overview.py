"""The parts of the page that are about the whole namespace, in the words that it shows."""

from collections.abc import Iterator
from typing import Any, Literal

from adbandit.dashboard.choices import Choices, in_order, matches, page_of
from adbandit.dashboard.data import Data, Listed
from adbandit.report.figures import as_rate, counted
from adbandit.report.problems import LARGE_LAG, dead_letters_sentence, problem_from
from schemas.printing import printable

_CAMPAIGNS_PER_PAGE = 25

View = dict[str, Any]


def overview(data: Data, choices: Choices) -> View:
    pipeline, listed = data.overview()
    found = [each for each in listed if matches(each.campaign.name, choices.find_campaign)]
    found.sort(key=lambda each: in_order(each.campaign.name))
    some, pager = page_of(found, choices.campaigns_page, _CAMPAIGNS_PER_PAGE)
    busiest = max(listed, key=lambda each: each.shown, default=None)
    return {
        "lights": list(_lights(pipeline)),
        "problems": pipeline["problems"],
        "dead_letters": dead_letters_sentence(pipeline),
        "campaigns": [_item(each, pipeline) for each in some],
        "pager": pager,
        "busiest": busiest and busiest.campaign.name,
        # If Kafka cannot be asked, an empty Redis may be a new one or may have lost everything.
        "is_new": not (listed or pipeline["lost_campaigns"] or pipeline["waiting"])
        and (bool(pipeline["lag"]) or "lacks topics" in (pipeline["kafka_error"] or "")),
    }


def without_redis(error: str) -> View:
    problem = problem_from(error)
    lights = [_light("bad", "Redis unavailable"), _light("unknown", "Workers unknown")]
    return {"error": problem.what, "lights": lights, "problems": [problem._asdict()]}


def _light(state: Literal["good", "warning", "bad", "unknown"], text: str) -> View:
    return {"state": state, "text": text}


def _lights(pipeline: View) -> Iterator[View]:
    troubles = {
        "redis_error": "Redis unusable",
        "lost_campaigns": "Redis lost data",
        "redis_full": "Redis full",
        "in_repair": "Redis in repair",
    }
    trouble = next((text for key, text in troubles.items() if pipeline[key]), None)
    yield _light("bad" if trouble else "good", trouble or "Redis")

    lag = pipeline["lag"]
    if pipeline["kafka_error"]:
        yield _light("bad", "Kafka unusable")
    else:
        yield _light("good", "Kafka") if lag else _light("unknown", "Kafka unknown")

    workers, waiting = pipeline["workers"], len(pipeline["waiting"])
    if waiting:
        yield _light("bad", f"{waiting:,} of {counted(workers, 'worker')} waiting")
    else:
        yield _light("good", counted(workers, "worker")) if workers else _light("bad", "No workers")

    if lag:
        behind = sum(lag.values())
        is_stuck = behind > LARGE_LAG or (behind and waiting == workers)
        yield _light("warning" if is_stuck else "good", f"Lag {behind:,}")
    if letters := sum((pipeline["dead_letters"] or {}).values()):
        at_least = "At least " * pipeline["more_dead_letters"]
        yield _light("warning", at_least + counted(letters, "dead letter"))


def _item(listed: Listed, pipeline: View) -> View:
    name, note = listed.campaign.name, f"{listed.shown:,} shown"
    if listed.shown:
        note += f" · {as_rate(listed.clicks / listed.shown, 'clicks')} clicked"
    trouble = None if listed.has_running_ads else "no ad running"
    return {
        "campaign": name,
        "text": printable(name),
        "note": note,
        "trouble": "in repair" if name in pipeline["in_repair"] else trouble,
    }
