"""The trainer, and the algorithms that it runs."""
