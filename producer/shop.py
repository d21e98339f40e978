"""A made-up shop, whose three campaigns between them use most of what the dashboard can show."""

import random
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from producer.visit import Event, Visit
from schemas.campaign import DEFAULT_POLICY, PolicyName, Terms

VISITS, VISITS_PER_SECOND = 40_000, 2000
"""Enough for verdicts, and slow enough to be watched."""
CALM_VISITS_PER_SECOND = 2
"""An endless shop goes on at this rate, so that a night of it takes little disk and power."""

_OFFER, _BANNER, _PRODUCTS = "sample-offer", "sample-banner", "sample-products"

# Each has a click rate on phones and on desktops, and the usual value of an order. The ad with the
# most clicks does not earn the most. All rates are far above real ones, so that seconds are enough.
_OFFERS = {
    "Free shipping": (0.22, 0.20, 22),
    "Two for one": (0.26, 0.08, 60),
    "20% off today": (0.10, 0.09, 30),
    "Members save more": (0.04, 0.2, 55),
    "Last chance": (0.06, 0.05, 25),
    "Weekend deal": (0.12, 0.11, 35),
}
_ORDERS_PER_CLICK = 0.4
_BANNERS = {"New spring colours": 0.14, "Our story": 0.03, "Gift cards": 0.06, "Rain wear": 0.07}
_BANNER_TASTES = {("Rain wear", "Ireland"): 3.5, ("Gift cards", "Japan"): 1.3}
_COUNTRIES = {"Germany": 5, "Spain": 3, "Ireland": 2, "Japan": 1}
_PRODUCT_RATES = {"Boots": 0.2, "Scarf": 0.1, "Jacket": 0.12, "Socks": 0.03, "Cap": 0.05}
_SLOT_WORTHS = (1, 0.6, 0.35)


def shop_campaigns(now: datetime, policy: PolicyName | None) -> dict[str, Terms]:
    """`policy` is for those whose goal is clicks, since not every policy can earn revenue."""
    shared: dict[str, Any] = {"holdout": 0.2, "window": "5m"}
    flight = {"starts": (now + timedelta(seconds=10)).isoformat(), "min_share": 0.05}
    offer = {
        "goal": "revenue",
        "conversion_window": "1h",
        "context": {"device": "category", "age": [25, 40, 60]},
        "flights": {"Weekend deal": flight},
    }
    return {
        _OFFER: Terms(arms=list(_OFFERS), **shared | offer),
        _BANNER: Terms(arms=list(_BANNERS), policy=policy or DEFAULT_POLICY, **shared),
        _PRODUCTS: Terms(arms=list(_PRODUCT_RATES), policy=policy or DEFAULT_POLICY, **shared),
    }


def shop_visits(seed: int | None) -> Iterator[Visit]:
    rng = random.Random(seed)
    while True:
        [visit] = rng.choices([_offer, _banner, _products], [12, 5, 3])
        yield visit(rng)


def _offer(rng: random.Random) -> Visit:
    on_phone = rng.random() < 0.65
    context = {"device": "phone" if on_phone else "desktop", "age": rng.randint(18, 70)}

    def react(shown: Sequence[str]) -> list[Event]:
        phone_rate, desktop_rate, usual_value = _OFFERS.get(shown[0], (0, 0, 0))
        if rng.random() >= (phone_rate if on_phone else desktop_rate):
            return []
        order = {"type": "conversion", "value": round(usual_value * rng.lognormvariate(0, 0.3), 2)}
        return (
            [{"type": "click"}, order] if rng.random() < _ORDERS_PER_CLICK else [{"type": "click"}]
        )

    return Visit({"campaign": _OFFER, "context": context}, react)


def _banner(rng: random.Random) -> Visit:
    [country] = rng.choices(list(_COUNTRIES), list(_COUNTRIES.values()))

    def react(shown: Sequence[str]) -> list[Event]:
        rate = _BANNERS.get(shown[0], 0) * _BANNER_TASTES.get((shown[0], country), 1)
        return [{"type": "click"}] if rng.random() < rate else []

    return Visit({"campaign": _BANNER, "segment": country}, react)


def _products(rng: random.Random) -> Visit:
    def react(shown: Sequence[str]) -> list[Event]:
        return [
            {"type": "click", "slot": slot}
            for slot, (arm, worth) in enumerate(zip(shown, _SLOT_WORTHS, strict=False), start=1)
            if rng.random() < _PRODUCT_RATES.get(arm, 0) * worth
        ]

    return Visit({"campaign": _PRODUCTS, "slots": len(_SLOT_WORTHS)}, react)
