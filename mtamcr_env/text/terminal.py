"""Escaping of untrusted text, such as a dataset's names, for terminals and line-based prompts."""

import re

# Control characters, line and paragraph separators, direction overrides and isolates, and surrogates.
_UNSAFE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def sanitize_text(text: str) -> str:
    """`text` with control characters, line breaks and direction overrides escaped, as in `\\x1b`."""
    return _UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def print_sanitized(*lines: str) -> None:
    """Print each of `lines` through `sanitize_text`."""
    print(*map(sanitize_text, lines), sep="\n")
