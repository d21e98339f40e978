"""Looking for reference cycles by the clock, and not by the number of objects made."""

import gc
import threading
import time


def collect_by_the_clock(seconds: float = 30) -> None:
    """Call once, after the imports."""
    # Batches are many short-lived objects in no cycles. At the default threshold, looking for
    # cycles among them takes a third of a worker's time.
    gc.freeze()
    gc.set_threshold(200_000)

    # An idle worker may never reach that threshold, but each Kafka client that it closes leaves
    # a cycle with large buffers.
    def collect() -> None:
        while True:
            time.sleep(seconds)
            gc.collect()

    threading.Thread(target=collect, name="garbage", daemon=True).start()
