"""Escaping of user-supplied text for the terminal."""


def escape_controls(text: str, keep: str = "") -> str:
    """Replace the control characters in `text` with escape sequences, except those in `keep`."""
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)
