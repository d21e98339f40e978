"""Creating, changing and deleting campaigns, in Redis and on the campaigns topic.

A definition goes to Redis first and a deletion to the topic first. So when the topic has a live
campaign that Redis lacks, or a newer version of it, Redis has lost data. Housekeeping finishes
whatever a crash leaves half done.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing

from pydantic import ValidationError

from schemas.campaign import Campaign, Owner, Terms
from schemas.errors import UserError, explain
from worker.control.binding import require_own_namespace, workers_group
from worker.control.strangers import OWN_NAMESPACE
from worker.kafka.admin import Admin, Topic
from worker.kafka.campaigns_topic import CampaignsTopic
from worker.kafka.python_client import PythonPublisher
from worker.kafka.topics import find_layout
from worker.store.binding import ensure_redis_id, read_redis_id
from worker.store.connection import Connection
from worker.store.definitions import Definitions
from worker.store.presence import redis_now

# A deletion skips this many revisions, so that it outranks any change made at the same time.
_DELETION_LEAD = 1000


class Campaigns:
    def __init__(self, redis: Connection, admin: Admin) -> None:
        self._redis = redis
        self._admin = admin
        self._definitions = Definitions(redis)
        self.on_topic = CampaignsTopic(admin)

    def published(self, topic: Topic | None = None) -> dict[str, Campaign]:
        return self.on_topic.newest(topic or find_layout(self._admin).campaigns)

    def lost(self, names: Iterable[str], topic: Topic | None = None) -> list[Campaign]:
        """Of these names, which Redis lacks, those that it ought to have."""
        published = self.published(topic)
        return [published[n] for n in names if n in published and not published[n].deleted]

    def published_if_any(self) -> dict[str, Campaign]:
        """Like `published`, but also before the topics exist."""
        name = self._admin.settings.topics.campaigns
        topic = self._admin.topics([name]).get(name)
        return self.published(topic) if topic else {}

    def find(self, name: str) -> Campaign | None:
        """From Redis, or else from the topic, so that one that Redis has lost can be named too."""
        campaign = self._definitions.get(name) or self.published_if_any().get(name)
        return campaign if campaign and not campaign.deleted else None

    def newest(self, name: str) -> Campaign:
        """The definition from wherever it is newer."""
        if not (campaign := newer_of(self.published().get(name), self._definitions.get(name))):
            raise no_such_campaign(name)
        return campaign

    def why_not_their_redis(self, topic: Topic | None = None) -> str | None:
        """A Redis that has none of the topic's campaigns was emptied, or is another one."""
        if self._definitions.any_exist():
            return None
        published = self.published(topic) if topic else self.published_if_any()
        lost = [campaign.name for campaign in published.values() if not campaign.deleted]
        # It is asked again, since a first campaign may have been created meanwhile.
        if not lost or self._definitions.names():
            return None
        return (
            f"Redis has lost campaigns, such as {min(lost)!r}, or they are another deployment's; "
            f"if this Redis was emptied, run `adbandit rebuild --all`. {OWN_NAMESPACE}"
        )

    def create(self, name: str, terms: Terms) -> Campaign:
        # With one campaign of its own, a stranger's Redis would take over all the others.
        if why := self.why_not_their_redis():
            raise UserError(why)
        self._require_own_namespace()
        before, stored = self.published().get(name), self._definitions.get(name)
        if stored and not (before and before.deleted and before.version > stored.version):
            raise UserError(f"the campaign {name!r} exists already")
        if before and not before.deleted:
            raise lost_campaign(name)
        generation = max(redis_now(self._redis), before.generation + 1 if before else 0)
        try:
            campaign = Campaign(**terms.model_dump(), name=name, generation=generation)
        except ValidationError as error:
            raise UserError(explain(error)) from None
        if not self._definitions.save(campaign, stored, from_nothing=True):
            raise UserError(f"the campaign {name!r} exists already")
        return self.settle(campaign)

    def settle(self, campaign: Campaign) -> Campaign:
        """Note where a new campaign's history begins, and copy the definition to the topic.

        No worker counts for a campaign until it has its starts. So each feedback record is
        either before them and never counted, or after them and always counted.
        """
        definitions = self._definitions
        while campaign.starts is None:
            layout = find_layout(self._admin)
            starts = self._admin.ends(layout.decisions, layout.feedback)
            definitions.save(campaign.revised(starts=starts), campaign)
            campaign = definitions.get(campaign.name) or campaign.revised(starts=starts)
        self.publish(campaign)
        return campaign

    def change(self, name: str, changes: Callable[[Campaign], Mapping[str, object]]) -> Campaign:
        """`changes` is asked again if someone else changes the campaign meanwhile."""
        self._require_own_namespace()
        while True:
            stored, current = self._definitions.get(name), self.newest(name)
            if not stored or stored.generation != current.generation:
                raise lost_campaign(name)
            try:
                changed = current.revised(**changes(current))
            except ValidationError as error:
                raise UserError(explain(error)) from None
            except ValueError as error:
                raise UserError(str(error)) from None
            if changed.model_dump(exclude={"revision"}) == current.model_dump(exclude={"revision"}):
                return current
            if self._definitions.save(changed, stored):
                return self.settle(changed)

    def delete(self, name: str) -> None:
        self._require_own_namespace()
        campaign = self.newest(name)
        self.publish(
            campaign.model_copy(
                update={"deleted": True, "revision": campaign.revision + _DELETION_LEAD}
            )
        )
        self._definitions.remove(campaign)

    def publish(self, campaign: Campaign) -> None:
        settings = self._admin.settings
        with closing(PythonPublisher(settings)) as publisher:
            record = (campaign.name.encode(), campaign.as_published(self._as_owner()), None)
            publisher.send(settings.topics.campaigns, [record])
            publisher.flush()

    def claim(self) -> None:
        """Make the topic name this Redis and its group as the owner, if it has any campaign."""
        live = (campaign for campaign in self.published_if_any().values() if not campaign.deleted)
        if (campaign := next(live, None)) and self.on_topic.owner() != self._as_owner():
            self.publish(campaign)

    def _as_owner(self) -> Owner:
        """A Redis that was emptied, or restored from before it had an id, takes the owner's."""
        if not (redis_id := read_redis_id(self._redis)):
            owner = self.on_topic.owner()
            redis_id = ensure_redis_id(self._redis, owner.redis if owner else "")
        return Owner(redis=redis_id, group=workers_group(self._redis, self._admin))

    def _require_own_namespace(self) -> None:
        require_own_namespace(self._redis, self._admin, uses_group=False, topic=self.on_topic)


def newer_of(*copies: Campaign | None) -> Campaign | None:
    """None if there is no copy, or the newest is a deletion."""
    campaign = max(filter(None, copies), key=lambda copy: copy.version, default=None)
    return campaign if campaign and not campaign.deleted else None


def no_such_campaign(name: str) -> UserError:
    return UserError(f"there is no campaign {name!r}; `adbandit campaign list` shows them")


def lost_campaign(name: str) -> UserError:
    return UserError(
        f"Redis has lost the campaign {name!r}: restore it with `adbandit rebuild`, "
        "or give it up with `adbandit campaign delete`"
    )
