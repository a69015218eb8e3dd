"""The `learned` prior: a small network over collaborative and attribute features."""
