"""Episode sampling, and the simulator that holds the targets."""
