"""From the bytes that a sender writes to an event."""
