"""Bringing the definitions in Redis and on the campaigns topic back in step."""

from typing import NamedTuple

from schemas.campaign import Campaign
from worker.control.campaigns import Campaigns
from worker.kafka.admin import Topic
from worker.store.definitions import Definitions


class Reconciled(NamedTuple):
    in_step: list[Campaign]
    behind: list[Campaign]
    """Redis has an older definition than these, or none."""


def reconcile(definitions: Definitions, campaigns: Campaigns, topic: Topic) -> Reconciled:
    # A change reaches Redis first. So with the topic read first, one that is under way cannot make
    # Redis look as if it had lost something.
    published = campaigns.published(topic)
    stored = definitions.all()
    in_step, behind = [], []
    for name, campaign in stored.items():
        copy = published.get(name)
        if not copy or copy.version < campaign.version:
            in_step.append(campaigns.settle(campaign))
        elif copy.deleted:
            definitions.remove(copy)
        elif copy.version > campaign.version:
            behind.append(copy)
        else:
            in_step.append(campaign)
    for name in list(campaigns.on_topic.out_of_order):
        campaigns.publish(published[name])

    # A Redis with no campaigns at all may just be the wrong one, so only an operator's
    # `rebuild` fills it.
    absent = [name for name, copy in published.items() if name not in stored and not copy.deleted]
    if stored and absent:
        behind += campaigns.lost(absent, topic)
    return Reconciled(in_step, behind)
