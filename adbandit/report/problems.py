"""What keeps impressions from getting ads, and what an operator should do about it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from adbandit.report.figures import counted, some_of
from worker.control.strangers import OWN_NAMESPACE

LARGE_LAG = 10_000

_MAKE_ROOM = "Raise Redis's `maxmemory`, or shorten the campaigns' windows."
_REBUILD = (
    f"Check that this is the right Redis, and then run `adbandit rebuild --all`. {OWN_NAMESPACE}."
)
_SEPARATE = f"Check that all workers use one Redis. {OWN_NAMESPACE}."
# By words that a reason has. The first that fits is taken.
_ADVICE = {
    "has lost campaigns": _REBUILD,
    " is full": _MAKE_ROOM,
    "is read-only": "Point ADBANDIT_REDIS_URL at the primary, or promote this replica.",
    "has a shard down": "Bring it back, or fail it over. Campaigns on the other shards go on.",
    "has not reported to this Redis": _SEPARATE,
    "Kafka lacks topics": "A worker creates them when it starts, if it is allowed to.",
    "is unavailable": "Bring it back, or check its address. Workers then go on by themselves.",
}
_USUAL_ADVICE = "If this lasts, run `adbandit check` and read the workers' logs."


class Problem(NamedTuple):
    what: str
    advice: str
    workers: Sequence[str] = ()
    """Those that wait because of it."""


def with_problems(pipeline: Mapping[str, Any]) -> dict[str, Any]:
    problems = [*_of_workers(pipeline), *_of_redis(pipeline), *_of_kafka(pipeline)]
    problems += _of_learners(pipeline)
    return {**pipeline, "problems": [problem._asdict() for problem in problems]}


def problem_from(error: str) -> Problem:
    return Problem(f"{error.rstrip('.')}.", _advice_for(error))


def dead_letters_sentence(pipeline: Mapping[str, Any]) -> str | None:
    if reasons := pipeline["dead_letters"]:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
        which = "The newest dead letters" if pipeline["more_dead_letters"] else "Dead letters"
        return f"{which} of the last day: {counts}. `adbandit dead-letters list` says why."
    error = pipeline["dead_letters_error"]
    return f"Dead letters: unknown ({error})." if error else None


def _advice_for(reason: str) -> str:
    return next((advice for words, advice in _ADVICE.items() if words in reason), _USUAL_ADVICE)


def _of_redis(pipeline: Mapping[str, Any]) -> Iterator[Problem]:
    if error := pipeline["redis_error"]:
        yield problem_from(error)
    # Where workers wait for the same thing, their own words are enough.
    advised = set(map(_advice_for, pipeline["waiting"].values()))
    if pipeline["redis_full"] and _MAKE_ROOM not in advised:
        yield Problem("Redis is full, so impressions get no ad.", _MAKE_ROOM)
    if (lost := pipeline["lost_campaigns"]) and _REBUILD not in advised:
        what = f"Redis has lost {counted(len(lost), 'campaign')}: {_named(lost)}."
        yield Problem(what, _REBUILD)
    in_repair = pipeline["in_repair"]
    if names := [name for name, advice in in_repair.items() if not advice]:
        what = f"Impressions for {_named(names)} get no ad while Redis's counts are repaired."
        yield Problem(what, "The workers do this by themselves, usually within seconds.")
    if names := [name for name, advice in in_repair.items() if advice]:
        what = f"Impressions for {_named(names)} get no ad, and the workers cannot repair that."
        yield Problem(what, f"The cause: {in_repair[names[0]]}.")


def _of_workers(pipeline: Mapping[str, Any]) -> Iterator[Problem]:
    count, by_reason = pipeline["workers"], defaultdict(list)
    if not count and not pipeline["redis_error"]:
        what = "No worker is running, so impressions get no answer."
        yield Problem(what, "Start `adbandit worker`, or read why the last one stopped.")
    for worker, reason in sorted(pipeline["waiting"].items()):
        by_reason[reason].append(worker)
    for reason, workers in by_reason.items():
        who = "The worker" if count == 1 else f"{len(workers):,} of {count:,} workers"
        # Some reasons end in advice of their own, which is given apart here.
        what = f"{who} {'is' if len(workers) == 1 else 'are'} waiting: {reason.split('; if ')[0]}."
        yield Problem(what, _advice_for(reason), workers)


def _of_learners(pipeline: Mapping[str, Any]) -> Iterator[Problem]:
    if workers := pipeline["without_learner"]:
        what = f"No learner is running for {counted(len(workers), 'worker')}."
        if len(workers) == pipeline["workers"]:
            what += " Ads are drawn by the latest plans, and new clicks do not change them."
        yield Problem(what, "A worker starts another by itself. If this lasts, read its log.")
    if failed := pipeline["not_learning"]:
        what = f"Nothing new is learned for {_named(list(failed))}: {next(iter(failed.values()))}."
        yield Problem(what, "Impressions still get ads, and the learner tries again by itself.")


def _of_kafka(pipeline: Mapping[str, Any]) -> Iterator[Problem]:
    advised = set(map(_advice_for, pipeline["waiting"].values()))
    if (error := pipeline["kafka_error"]) and _advice_for(error) not in advised:
        yield problem_from(error)
    if (strangers := pipeline["strangers"]) and _SEPARATE not in advised:
        what = f"Traffic goes to group members that use another Redis: {some_of(strangers)}."
        yield Problem(what, _SEPARATE)
    behind = sum((pipeline["lag"] or {}).values())
    if behind > LARGE_LAG and pipeline["workers"] and not pipeline["waiting"]:
        what = f"The workers are {behind:,} records behind."
        yield Problem(what, "If that keeps growing, add workers, up to one per partition.")


def _named(names: Sequence[str]) -> str:
    return some_of([repr(name) for name in names])
