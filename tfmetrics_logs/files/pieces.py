"""A file that grows, in a store that cannot append: an earlier copy of it, and then pieces.

`metrics.jsonl.000000004096-1a2b3c4d.part` continues a `metrics.jsonl` of 4,096 bytes with that
CRC-32. So a piece that was left over from another history fits nowhere.
"""

import collections
import contextlib
import re
import zlib
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tfmetrics_logs.files.append_file import blocks_of

_PIECE = re.compile(r"(.+)\.\d{12}-[0-9a-f]{8}\.part")
_BLOCK_BYTES = 2**23


class FilePosition(NamedTuple):
    """A place in a file: the number of bytes before it, and their checksum."""

    size: int = 0
    checksum: int = 0

    def after(self, block: bytes) -> "FilePosition":
        return FilePosition(self.size + len(block), zlib.crc32(block, self.checksum))

    def piece_of(self, name: str) -> str:
        """The name of the piece that continues the file `name` from here."""
        return f"{name}.{self.size:012}-{self.checksum:08x}.part"


def is_piece(name: str) -> bool:
    return _PIECE.fullmatch(name) is not None


def pieces_among(names: Iterable[str]) -> dict[str, set[str]]:
    """By the name of their file."""
    pieces = collections.defaultdict(set)
    for match in filter(None, map(_PIECE.fullmatch, names)):
        pieces[match[1]].add(match[0])
    return dict(pieces)


def join(
    path: Path, name: str, pieces: Collection[str], open_piece: Callable[[str], BinaryIO]
) -> FilePosition:
    """Appends the pieces that continue `path`, a copy of the file `name`. Returns its end."""
    end = FilePosition()
    for block in blocks_of(path, [(0, path.stat().st_size)]):
        end = end.after(block)
    unused = set(pieces)
    # A run that is going on may have deleted a piece since it was listed.
    with contextlib.suppress(FileNotFoundError), path.open("ab") as file:
        while (piece := end.piece_of(name)) in unused:
            unused.remove(piece)
            with open_piece(piece) as source:
                while block := source.read(_BLOCK_BYTES):
                    file.write(block)
                    end = end.after(block)
    return end
