"""A decision's conversions.

One may be read before the click that lets it count, and its copies may differ. So a decision keeps
its orders, and at each change all that they counted for is taken back and counted anew.
"""

from collections import defaultdict
from hashlib import blake2b

from schemas.limits import MAX_ORDERS
from worker.core.model import UNNAMED, Decision, Feedback, Order
from worker.core.tally import Changes, delay_bin

KEY_BYTES = 8


def with_order(
    decision: Decision, conversion: Feedback, place: int, needs_click: bool, changes: Changes
) -> Decision:
    key = blake2b(conversion.event_id.encode(), digest_size=KEY_BYTES).digest()
    new = Order(key, place, needs_click, conversion.first_appended, conversion.value, 1)
    orders = {order[:3]: order for order in decision.orders}
    if known := orders.get(new[:3]):
        new = min(known, new, key=_precedence)._replace(copies=known.copies + 1)
    orders[new[:3]] = new
    # Past the limit, the keys decide which orders stay, since the order of reading must not. Those
    # that need a click go first: they may find their decision forgotten, and so must displace none.
    kept = sorted(orders.values(), key=lambda order: (order.needs_click, order))
    if len(kept) > MAX_ORDERS:
        skip_conversions(changes, kept.pop().copies)
    after = decision._replace(orders=tuple(kept))
    count_orders(changes, decision, -1)
    count_orders(changes, after)
    return after


def baskets_of(decision: Decision) -> dict[int, list[Order]]:
    """By the place of each show, the orders that count for it."""
    by_key: dict[bytes, list[Order]] = defaultdict(list)
    for order in decision.orders:
        if (place := _earner(decision, order)) is not None:
            by_key[order.key].append(order._replace(place=place))
    baskets: dict[int, list[Order]] = defaultdict(list)
    for orders in by_key.values():
        first = min(orders, key=_precedence)
        baskets[first.place].append(first)
    return baskets


def count_orders(changes: Changes, decision: Decision, times: int = 1) -> None:
    in_time = 0
    for order in decision.orders:
        if _earner(decision, order) is None:
            skip_conversions(changes, times * order.copies)
            if order.place == UNNAMED:
                changes.add_outcome("conversion_no_slot", times * order.copies)
        else:
            in_time += order.copies
    if not in_time:
        return
    baskets = baskets_of(decision)
    credited = sum(map(len, baskets.values()))
    changes.add_outcome("conversion_credited", times * credited)
    changes.add_outcome("conversion_duplicate", times * (in_time - credited))
    for place, basket in baskets.items():
        if decision.is_counted(place):
            show, revenue = decision.shows[place], sum(order.value for order in basket)
            changes.add_basket(show, len(basket), revenue, times)
            bin_ = delay_bin(min(order.arrived for order in basket) - show.decided_at)
            changes.add_delay(show.arm, bin_, times, "conversion_delay")


def skip_conversions(changes: Changes, amount: int = 1) -> None:
    """With no decision at hand, a recount cannot tell whether the campaign wanted conversions.

    So every one that does not count is skipped, and only a hint tells it from other feedback.
    """
    changes.add_outcome("skipped", amount)
    changes.add_outcome("conversion_skipped", amount)


def _earner(decision: Decision, order: Order) -> int | None:
    """The place of the show that the order counts for. None while the clicks give it to none."""
    if order.place == UNNAMED:
        return clicked[0] if len(clicked := decision.clicked) == 1 else None
    lacks_click = order.needs_click and decision.reaction(order.place).delay_bin is None
    return None if lacks_click else order.place


def _precedence(order: Order) -> tuple[int, int, int]:
    return order.arrived, -order.value, order.place
