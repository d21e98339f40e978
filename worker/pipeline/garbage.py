"""Looking for reference cycles by the clock, and not by the number of objects made."""

import gc
import sys
import threading
import time


def collect_by_the_clock(seconds: float = 30) -> None:
    """Call once, after the imports. It also sets how soon threads take turns."""
    # Batches are many short-lived objects in no cycles. At the default threshold, looking for
    # cycles among them takes a third of a worker's time.
    gc.freeze()
    gc.set_threshold(200_000)
    # After each wait for a server, a batch would otherwise wait up to 5 ms more for a fit or a fold
    # to give up the interpreter.
    sys.setswitchinterval(0.001)

    # An idle worker may never reach that threshold, but each Kafka client that it closes leaves
    # a cycle with large buffers.
    def collect() -> None:
        while True:
            time.sleep(seconds)
            gc.collect()

    threading.Thread(target=collect, name="garbage", daemon=True).start()
