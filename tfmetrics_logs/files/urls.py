"""Opens URLs with fsspec, and keeps their credentials out of every name and message."""

import contextlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# In these, what stands before the `@` is a container.
AZURE_SCHEME = r"(?:abfss?|wasbs?|az)://"
# A user and a password, which may hold a slash, or a query, which may hold a token.
_CREDENTIALS = re.compile(
    rf"({AZURE_SCHEME}[^/@:]*@)|(?<=://)(?:[^/@]*:.*|[^/]*)@|\?[^/=]*=.*", re.IGNORECASE
)


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path


def without_credentials(path: object) -> str:
    """Returns a URL without its user, password and query. A local path is returned unchanged."""
    return _CREDENTIALS.sub(r"\1", text) if is_url(text := str(path)) else text


def file_system_of(url: str, **options: object) -> tuple["AbstractFileSystem", str]:
    """Returns fsspec's file system for `url`, and the path within that file system."""
    try:
        import fsspec
    except ModuleNotFoundError:
        remedy = "Install tfmetrics with its [cloud] extra, or run `pip install fsspec s3fs`."
        raise ImportError(f"A URL needs fsspec. {remedy}") from None
    files, root = fsspec.core.url_to_fs(url, **options)
    return files, root.rstrip("/")


@contextlib.contextmanager
def masking_errors(url: str) -> Iterator[None]:
    """Turns any error of a store's client into an OSError without the credentials of `url`."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # Each client has errors of its own.
        cause = f"{type(error).__name__}: {error}"
        given = "&".join(match[0] for match in _CREDENTIALS.finditer(url) if not match[1])
        parts = re.findall(r"[^:/@?&=]{3,}", given)
        secrets = {form for part in parts for form in (part, quote(part), unquote(part))}
        for secret in sorted(secrets, key=len, reverse=True):
            cause = cause.replace(secret, "***")
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(f"Cannot access {without_credentials(url)}. {cause}") from None
