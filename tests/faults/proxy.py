"""A loopback relay in front of Redis, which can let a write through and swallow its reply."""

import re
import socket
import threading
from contextlib import suppress

# Only the scripts that count answer with one time after another.
_APPLIED = re.compile(rb"\*\d+\r\n:\d{13}\r\n:\d{13}\r\n")


class Proxy:
    def __init__(self, port, target_port):
        self.url = f"redis://127.0.0.1:{port}"
        self.mode = "pass"
        """Or "hold", to keep the replies to writes back; "cut", to close the connection in their
        place; or "drop", to let nothing through at all."""
        self.swallowed = 0
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", port))
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                # Once a relay runs, it may close either socket at any moment.
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for source, sink in ((client, server), (server, client)):
                    arguments = (source, sink, source is server)
                    threading.Thread(target=self._relay, args=arguments, daemon=True).start()

    def _relay(self, source, sink, is_reply):
        silent = False
        with suppress(OSError):
            while data := source.recv(1 << 16):
                # What follows a gap would be garbage, so the connection stays silent.
                if silent := silent or self.mode == "drop":
                    continue
                if not (is_reply and self.mode != "pass" and _APPLIED.search(data)):
                    sink.sendall(data)
                    continue
                self.swallowed += 1
                if self.mode == "cut":
                    break
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()
