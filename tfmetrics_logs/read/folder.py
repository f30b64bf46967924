"""Which files of a run's folder are its logs, and which reader each file needs."""

import re
from collections.abc import Iterator
from pathlib import Path

from tfmetrics_logs.files.log_format import OUR_EVENT_FILES
from tfmetrics_logs.read.layouts.axes import AXIS_COLUMNS
from tfmetrics_logs.read.parsers.documents import ZIP_START, Document
from tfmetrics_logs.read.parsers.events import EventLog
from tfmetrics_logs.read.parsers.files import first_bytes, text_decoder
from tfmetrics_logs.read.parsers.text_log import TextLog

SETTINGS_FILES = ("config.json", "params.json", "variant.json")
# Of two copies the first is kept, and JSON has more digits than Stable-Baselines3's CSV.
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_OTHER_NAMES = ("progress.txt", "evaluations.npz")
_SET_ASIDE = re.compile(r"earlier-\d+/")  # Where `tfmetrics run` moves the last run's logs.
_JSON_ARRAY = re.compile(r'\s*\[\s*(\[\s*\d|\{\s*")')
_HEAD_BYTES = 1 << 18


def reader_of(path: Path) -> type[TextLog] | type[Document] | type[EventLog]:
    """Tells a file's format from its content."""
    head = first_bytes(path, 64)
    # The first record is short and names the format. A renamed or damaged file lacks one sign.
    if (head[4:8] == bytes(4)) + (b"brain.Event:" in head) + ("tfevents" in path.name) >= 2:
        return EventLog
    is_document = head.startswith(ZIP_START) or _JSON_ARRAY.match(text_decoder(head).decode(head))
    return Document if is_document else TextLog


def table_files(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Yields each table, and whether it only adds the keys that those before it lack."""
    files = list(filter(Path.is_file, _visible(folder)))
    extras = [path for path in files if path.name in _OTHER_NAMES]
    for path in (path for suffix in _SUFFIXES for path in files if path.suffix.lower() == suffix):
        if path.suffix.lower() != ".json":
            yield path, False
            continue
        # A run also saves settings and timings as .json.
        head = first_bytes(path, _HEAD_BYTES)
        first_line, _, rest = text_decoder(head).decode(head).lstrip().partition("\n")
        has_steps = any(f'"{name}"' in first_line for name in AXIS_COLUMNS["steps"])
        if '"format_version"' in first_line or '"time/total_timesteps"' in first_line:
            yield path, False
        elif has_steps and (rest.startswith("{") or path.name == "result.json"):
            extras.append(path)
    yield from ((path, True) for path in extras)


def event_files(folder: Path) -> list[Path]:
    """Returns those in the folder or one level down, and ours at any depth, as of "eval/hard"."""
    places = [folder, *filter(Path.is_dir, _visible(folder))]
    near = [path for place in places for path in _visible(place) if "tfevents" in path.name]
    ours = sorted(folder.rglob(OUR_EVENT_FILES))
    deep = [path for path in ours if not _SET_ASIDE.match(category_of(path, folder))]
    paths = dict.fromkeys([*near, *deep])
    return [path for path in paths if path.is_file() and reader_of(path) is EventLog]


def category_of(event_file: Path, run: Path) -> str:
    """Returns the folder of an event file within a run's, or "" if it is the run's own."""
    return "/".join(event_file.relative_to(run).parts[:-1])


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
