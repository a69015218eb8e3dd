"""The planner: a learned prior, an exact belief, and turns chosen by looking ahead."""
