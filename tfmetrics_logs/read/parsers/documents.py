"""Files that are written whole: a JSON array, and Stable-Baselines3's evaluations.npz."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tfmetrics_logs.read.parsers.files import MAX_RECORD_BYTES, GrowingFile, NotALogError
from tfmetrics_logs.read.parsers.json_reader import JsonReader
from tfmetrics_logs.read.parsers.table import Table

ZIP_START = b"PK\3\4"
_DOWNLOAD_COLUMNS = ("Wall time", "Step", "Value")  # As in the CSV that TensorBoard offers.
# The names that Stable-Baselines3 gives the same means in its other logs.
_EVALUATION_KEYS = {
    "results": "eval/mean_reward",
    "ep_lengths": "eval/mean_ep_length",
    "successes": "eval/success_rate",
}


class Document:
    """Such a file, and its table, in which the "lines" are its entries."""

    def __init__(self, path: Path, keeps_text: bool = False) -> None:
        self.file = GrowingFile(path)
        self.table = Table(path, keeps_text)

    def update(self, final: bool) -> bool:
        """Reads the file if it is new, and says if it was."""
        if not (data := b"".join(self.file.new_bytes())):
            return False
        try:
            records = _evaluations(data) if data.startswith(ZIP_START) else _entries(data)
            JsonReader(self.table).add(enumerate(records, 1))
        except (ValueError, KeyError, RecursionError, zipfile.BadZipFile) as error:
            raise NotALogError(
                f"{self.file.path} is neither a JSON array of rows nor an evaluations.npz "
                f"({error}). Save a workbook as CSV."
            ) from None
        return True


def _entries(data: bytes) -> list[Any]:
    return [
        dict(zip(_DOWNLOAD_COLUMNS, entry, strict=True))
        if isinstance(entry, list) and len(entry) == len(_DOWNLOAD_COLUMNS)
        else entry
        for entry in json.loads(data)
    ]


def _evaluations(data: bytes) -> list[Any]:
    with np.load(io.BytesIO(data)) as arrays:
        if sum(member.file_size for member in arrays.zip.infolist()) > MAX_RECORD_BYTES:
            raise ValueError(f"it unpacks past the limit of {MAX_RECORD_BYTES:,} bytes")
        columns = {"timesteps": arrays["timesteps"].tolist()}
        for name, key in _EVALUATION_KEYS.items():
            if name in arrays:
                columns[key] = [float(np.mean(episodes)) for episodes in arrays[name]]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
