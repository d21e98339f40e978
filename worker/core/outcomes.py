"""What can become of a record. The tally counts each outcome."""

CLICK_OUTCOMES = ("credited", "duplicate", "late", "unmatched")
CONVERSION_OUTCOMES = ("conversion_credited", "conversion_duplicate")
UNCOUNTED_OUTCOMES = ("skipped", "not_shown", "stale", "no_arm")
MISSED_ADS = ("no_slot", "conversion_no_slot", "wrong_arm", "slot_zero")
"""The ways in which feedback fails to say which ad it means."""
# These help to find a sender's mistake. No audit checks them, since the topics cannot tell a
# repeated id from a decision that was published twice, nor when a decision was forgotten.
HINTS = ("repeated", "after_grace", "time_replaced", "conversion_skipped", *MISSED_ADS)

SKIPPED_BY_CAUSE, ORDERS_BY_CURRENCY = "skipped", "currency"
"""Two more histograms of the tally's counts. Like the hints, they are not audited."""
