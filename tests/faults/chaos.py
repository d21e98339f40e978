"""`make chaos`: a long run under random faults, checked against the suite's own count."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from adbandit.services.local import running
from tests.faults import faults
from tests.faults.rig import breakable_rig
from tests.support.servers import local_kafka

# The slow ones come once each, so that the rest of the time goes to many quick ones.
SLOW = [faults.kafka_away, faults.kafka_away_for_a_minute, faults.rebuild_under_traffic]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--impressions", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--client", default="kafka-python")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="adbandit-chaos-") as scratch:
        kafka = local_kafka(Path(scratch, "kafka"))
        with (
            running([kafka], keep_data=False),
            breakable_rig(
                Path(scratch), kafka.address, clients=[options.client], seed=options.seed
            ) as rig,
        ):
            rig.broker = kafka
            summary, errors = run(rig, options.impressions, options.faults)
    print(summary, *errors[:20], sep="\n")
    sys.exit(f"{len(errors)} errors" if errors else 0)


def run(rig, impressions, count):
    quick = [fault for fault in faults.FAULTS if fault not in SLOW]
    plan = (SLOW + rig.rng.choices(quick, k=count))[:count]
    rig.rng.shuffle(plan)
    # A fault takes six to nine seconds. The short window has decisions forgotten all along.
    rig.start(impressions / (9 * count), window="20s", max_age="30s")
    rig.add_gateways()
    began = time.monotonic()
    for number, fault in enumerate(plan, start=1):
        print(f"{number:4} {rig.traffic.sent:>9,} sent  {fault.__name__}", flush=True)
        fault(rig)
        rig.wait_for_progress(300)
    while rig.traffic.sent < impressions:
        rig.wait_for_progress()
    traffic = rig.traffic
    errors = rig.errors() + rig.audit_differences(rig.campaigns[:1])
    outcomes = sum((Counter(rig.world.outcomes(name)) for name in rig.campaigns), Counter())
    minutes = (time.monotonic() - began) / 60
    return (
        f"{traffic.sent:,} impressions, {count} faults, {minutes:.0f} min: {dict(outcomes)}\n"
        f"Over HTTP: {dict(rig.callers.outcomes)}",
        errors,
    )


if __name__ == "__main__":
    main()
