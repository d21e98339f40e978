"""The producer's loop, with a link that answers at once."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from adbandit.cli.run import _for_the_shop
from producer.replay import Pacing, Replay, Score
from producer.shop import shop_visits


class Echo:
    def __init__(self):
        self.unanswered, self.now = [], 0.0

    def send_impression(self, impression_id, fields):
        self.unanswered.append(SimpleNamespace(impression_id=impression_id, arm=None))

    def decisions(self, seconds):
        self.now += seconds
        answers, self.unanswered = self.unanswered, []
        return answers

    def confirm(self):
        return {}


class StoppedError(Exception):
    pass


@pytest.fixture
def visits_by(monkeypatch):
    """Plays the shop on a clock that only waiting moves, and counts the visits until a second."""

    def play(last_second, rows=None, rate=None):
        link, score = Echo(), Score([], rows)
        monkeypatch.setattr("producer.replay.time", SimpleNamespace(monotonic=lambda: link.now))

        def stop_in_time(_):
            if link.now > last_second:
                raise StoppedError

        pacing = _for_the_shop(Pacing(rate=rate), rows)
        with suppress(StoppedError):
            Replay(shop_visits(0), score, link, pacing, lambda _: None).run(stop_in_time)
        return score.answered

    return play


def test_an_endless_shop_starts_briskly_and_goes_on_calmly(visits_by):
    assert visits_by(20) == pytest.approx(40_000, abs=5)
    assert visits_by(620) == pytest.approx(40_000 + 600 * 2, abs=5)


def test_a_shop_with_rows_ends_and_never_slows_down(visits_by):
    assert visits_by(23, rows=44_000) == visits_by(620, rows=44_000) == 44_000


def test_an_endless_shop_keeps_a_rate_that_it_is_given(visits_by):
    assert visits_by(50, rate=1000) == pytest.approx(50_000, abs=5)
