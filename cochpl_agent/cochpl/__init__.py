"""CoCHPL: chain-of-choice hierarchical policy learning."""
