"""What `adbandit demo` and `adbandit produce` play, and the world that the demo plays in."""
