"""Values that cannot change, such as dates and paths, and which a text says all about."""

import datetime
import decimal
import fractions
import pathlib
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple


class Codec(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], object]


_PATHS = type(pathlib.Path()), type(pathlib.PurePath())
_TIMES = datetime.datetime, datetime.date, datetime.time

# By exact class, since a subclass may hold more.
CODECS: dict[type, Codec] = {
    **{
        kind: Codec(str, kind) for kind in (complex, decimal.Decimal, fractions.Fraction, uuid.UUID)
    },
    **{kind: Codec(str, kind) for kind in _PATHS},
    **{kind: Codec(str, kind.fromisoformat) for kind in _TIMES},
    datetime.timedelta: Codec(
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda numbers: datetime.timedelta(*numbers),
    ),
    range: Codec(lambda span: [span.start, span.stop, span.step], lambda numbers: range(*numbers)),
}
BY_NAME = {kind.__name__: codec for kind, codec in CODECS.items()}
