"""How much of a show's clicks should have arrived by now."""

import numpy as np
from scipy.special import expit, gammaln

from worker.core.delays import DELAY_EDGES
from worker.core.table import Floats, Ints

# Most ads share the campaign's delays. One that does not starts from this many clicks of them.
_LOG_ODDS_OF_OWN_DELAYS, _CLICKS_BORROWED = -3.0, 2.0
# A bin is believed by half once it should have had this many clicks. Otherwise one click in a bin
# that hardly any show has reached would outweigh all the rest.
_CLICKS_TO_TELL = 4
_NEAR_ZERO = 1e-9


def share_arrived(delays: Ints, ages: Floats, shows: Floats) -> Floats:
    """Periods × arms, from each arm's clicks per delay bin, each period's age, and the shows.

    A long delay is rare in the histogram partly because few shows are old enough to have had it.
    So each bin's count is divided by the clicks expected from just those shows.
    """
    if not delays[:, 1:].any():
        return np.broadcast_to((ages >= 0).astype(float)[:, None], shows.shape)
    used = np.flatnonzero(delays.any(axis=0))[-1] + 1
    counts, clicks = delays[:, :used], delays.sum(axis=1, keepdims=True)
    lived_through = ((ages[:, None] - DELAY_EDGES[:used]) / np.diff(DELAY_EDGES[: used + 1])).clip(
        0, 1
    )
    # Periods are a second long at best, so a delay under a second counts as none.
    lived_through[:, 0] = ages >= 0
    reached = shows.T @ lived_through

    shows_per_click = (shows.sum() + 2) / (clicks.sum() + 1)
    rates = (clicks + 1) / (shows.sum(axis=0)[:, None] + shows_per_click)
    shared = _as_shares(counts.sum(axis=0) / ((rates * reached).sum(axis=0) + _CLICKS_TO_TELL))
    rates = (clicks + 1) / (reached @ shared + shows_per_click)[:, None]
    own = _as_shares((counts + _CLICKS_BORROWED * shared) / (rates * reached + _CLICKS_BORROWED))
    differs = _chance_of_own_delays(counts, _as_shares(reached * shared))[:, None]
    shares: Floats = lived_through @ (differs * own + (1 - differs) * shared).T
    return shares


def _chance_of_own_delays(counts: Ints, if_shared: Floats) -> Floats:
    """By the Bayes factor of a Dirichlet around the shared delays, against just those."""
    prior, clicks = _CLICKS_BORROWED * if_shared, counts.sum(axis=1)
    log_factor = (gammaln(counts + prior) - gammaln(prior) - counts * np.log(if_shared)).sum(axis=1)
    log_factor += gammaln(_CLICKS_BORROWED) - gammaln(_CLICKS_BORROWED + clicks)
    chance: Floats = expit(_LOG_ODDS_OF_OWN_DELAYS + log_factor)
    return chance


def _as_shares(amounts: Floats) -> Floats:
    amounts = amounts + _NEAR_ZERO
    shares: Floats = amounts / amounts.sum(axis=-1, keepdims=True)
    return shares
