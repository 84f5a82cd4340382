"""Removing credentials and signatures from URLs, which must be neither printed nor stored."""

import re

# A password may contain slashes, as an AWS secret key does. Except on S3, digits before a slash are a port.
_USER_INFO = re.compile(
    r"(?<=://)(?:(?:(?<=s3://)|(?![^\s/@:]*:\d+[/?]))[^\s/@:\[]*:[^\s@]*@)?(?:[^\s/?]*@)?"
)
_QUERY = re.compile(r"\?[^\s?]*=\S*")
_SECRET_PARAMETER = re.compile(r"(?i)[?&][^=&]*(auth|credential|key|password|secret|sig|token)[^=&]*=")


def is_url(path: str) -> bool:
    """Return whether `path` starts with a URL scheme, such as ``s3://``."""
    return re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", path) is not None


def has_user_info(url: str) -> bool:
    """Return whether `url` has a user name or password before its host."""
    return _USER_INFO.sub("", url) != url


def redact_path(path: str) -> str:
    """Return `path`, without the user information and the query if it is a URL.

    >>> redact_path("s3://KEY:12/AB@bucket/a.csv"), redact_path("https://host:443/a@b.csv?sv=1&sig=2")
    ('s3://bucket/a.csv', 'https://host:443/a@b.csv')
    """
    return _QUERY.sub("", _USER_INFO.sub("", path)) if is_url(path) else path


def redact_message(text: str) -> str:
    """Remove the user information and signed queries of URLs in `text`. Other queries may be part of an id.

    >>> redact_message("Cannot read ftp://me:pw@host/a?token=1 at the id http://host/?page=2.")
    'Cannot read ftp://host/a at the id http://host/?page=2.'
    """
    text = _USER_INFO.sub("", text)
    return _QUERY.sub(lambda query: "" if _SECRET_PARAMETER.search(query[0]) else query[0], text)
