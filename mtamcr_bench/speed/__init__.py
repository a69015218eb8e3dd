"""`mtamcr speed`: time each interface that users call."""
