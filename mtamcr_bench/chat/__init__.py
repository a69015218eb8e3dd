"""Talk to an agent: in the terminal, or through a web page and the JSON API under it."""
