"""A decision's conversions.

One may be read before the click that lets it count, and its copies may differ. So a decision keeps
its orders, and at each change all that they counted for is taken back and counted anew.
"""

from collections import defaultdict
from functools import partial
from hashlib import blake2b

from msgspec.structs import replace

from schemas.limits import MAX_ORDERS
from worker.core.changes import Changes
from worker.core.delays import delay_bin
from worker.core.model import UNNAMED, Decision, Feedback, Order

KEY_BYTES = 8


def with_order(
    decision: Decision, conversion: Feedback, index: int, needs_click: bool, changes: Changes
) -> Decision:
    key = blake2b(conversion.event_id.encode(), digest_size=KEY_BYTES).digest()
    new = Order(key, index, needs_click, conversion.first_appended, conversion.value, 1)
    orders = {order[:3]: order for order in decision.orders}
    if known := orders.get(new[:3]):
        new = min(known, new, key=partial(_precedence, index))._replace(copies=known.copies + 1)
    orders[new[:3]] = new
    # Past the limit, the keys decide which orders stay, since the order of reading must not. Those
    # that need a click go first: they may find their decision forgotten, and so must displace none.
    kept = sorted(orders.values(), key=lambda order: (order.needs_click, order))
    if len(kept) > MAX_ORDERS:
        skip_conversions(changes, kept.pop().copies)
    after = replace(decision, orders=tuple(kept))
    count_orders(changes, decision, -1)
    count_orders(changes, after)
    return after


def baskets_of(decision: Decision) -> dict[int, list[Order]]:
    """By the index of each show, the orders that count for it."""
    return _baskets(_earned_or_not(decision)[0])


def count_orders(changes: Changes, decision: Decision, times: int = 1) -> None:
    earned, unearned = _earned_or_not(decision)
    for order in unearned:
        skip_conversions(changes, times * order.copies)
        if order.show == UNNAMED:
            changes.add_outcome("conversion_no_slot", times * order.copies)
    if not earned:
        return
    baskets, in_time = _baskets(earned), sum(order.copies for _, order in earned)
    credited = sum(map(len, baskets.values()))
    changes.add_outcome("conversion_credited", times * credited)
    changes.add_outcome("conversion_duplicate", times * (in_time - credited))
    for index, basket in baskets.items():
        if decision.is_counted(index):
            show, revenue = decision.shows[index], sum(order.value for order in basket)
            changes.add_basket(show, len(basket), revenue, times)
            bin_ = delay_bin(min(order.arrived for order in basket) - show.decided_at)
            changes.add_delay(show.arm, bin_, times, "conversion_delay")


def skip_conversions(changes: Changes, amount: int = 1) -> None:
    """With no decision at hand, a recount cannot tell whether the campaign wanted conversions.

    So every one that does not count is skipped, and only a hint tells it from other feedback.
    """
    changes.add_outcome("skipped", amount)
    changes.add_outcome("conversion_skipped", amount)


def _earned_or_not(decision: Decision) -> tuple[list[tuple[int, Order]], list[Order]]:
    """The orders that the clicks give to a show, each after that show's index, and the others."""
    earned, unearned, clicked = [], [], decision.clicked
    for order in decision.orders:
        if order.show == UNNAMED and len(clicked) == 1:
            earned.append((clicked[0], order))
        elif order.show == UNNAMED or (order.needs_click and order.show not in clicked):
            unearned.append(order)
        else:
            earned.append((order.show, order))
    return earned, unearned


def _baskets(earned: list[tuple[int, Order]]) -> dict[int, list[Order]]:
    """Of the orders that have one key, only one counts."""
    counting: dict[bytes, tuple[int, Order]] = {}
    for index, order in earned:
        known = counting.get(order.key)
        if not known or _precedence(index, order) < _precedence(*known):
            counting[order.key] = index, order
    baskets: dict[int, list[Order]] = defaultdict(list)
    for index, order in counting.values():
        baskets[index].append(order)
    return baskets


def _precedence(index: int, order: Order) -> tuple[int, int, int]:
    return order.arrived, -order.value, index
