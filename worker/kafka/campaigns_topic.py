"""Reading the definitions on the campaigns topic."""

from contextlib import suppress

from pydantic import ValidationError

from schemas.campaign import Campaign, Owner
from worker.kafka.admin import Admin, Topic
from worker.kafka.reader import read_range


class CampaignsTopic:
    """It remembers what it has read, so asking again costs one request unless there is more."""

    def __init__(self, admin: Admin) -> None:
        self._admin = admin
        self._topic: Topic | None = None
        self._read_to: list[int] = []
        self._newest: dict[str, Campaign] = {}
        self.out_of_order: set[str] = set()
        """Names whose last record is not their newest, which compaction would throw away."""
        self._last_owner: Owner | None = None

    def owner(self) -> Owner | None:
        """Who published last. None if there is no campaign to own, or no record says."""
        name = self._admin.settings.topics.campaigns
        topic = self._admin.topics([name]).get(name)
        campaigns = self.newest(topic).values() if topic else ()
        return None if all(campaign.deleted for campaign in campaigns) else self._last_owner

    def newest(self, topic: Topic) -> dict[str, Campaign]:
        """The newest definition of each name, deleted ones included."""
        admin = self._admin
        if topic != self._topic:
            self._topic, self._read_to, self._newest = topic, [], {}
            self._last_owner = None
        ends = admin.ends(topic)[topic.id]
        if ends != self._read_to:
            starts = admin.beginnings(topic)[topic.id]
            starts = list(map(max, starts, self._read_to or starts))
            for record in read_range(admin.settings, topic, starts, ends):
                with suppress(ValidationError):
                    self._note(Campaign.model_validate_json(record.value or b""))
            self._read_to = ends
        return dict(self._newest)

    def _note(self, campaign: Campaign) -> None:
        self._last_owner = campaign.owner or self._last_owner
        campaign = campaign.model_copy(update={"owner": None})
        known = self._newest.get(campaign.name)
        if known and known.version > campaign.version:
            self.out_of_order.add(campaign.name)
        else:
            self._newest[campaign.name] = campaign
            self.out_of_order.discard(campaign.name)
