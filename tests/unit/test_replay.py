"""The producer's loop, with a link that answers at once."""

from types import SimpleNamespace

from producer.replay import Pacing, Replay, Score
from producer.shop import shop_visits


class Echo:
    def __init__(self):
        self.unanswered = []

    def send_impression(self, impression_id, fields):
        self.unanswered.append(SimpleNamespace(impression_id=impression_id, arm=None))

    def decisions(self, seconds):
        answers, self.unanswered = self.unanswered, []
        return answers

    def confirm(self):
        return {}


def test_a_play_with_a_time_limit_ends_with_what_is_in_flight():
    def answered(**limit):
        replay = Replay(shop_visits(0), Score([], 100), Echo(), Pacing(10, **limit), lambda _: None)
        return replay.run(lambda _: None).answered

    assert (answered(seconds=0), answered()) == (10, 100)
