"""The built-in item priors, and the cache of their pretrained arrays."""
