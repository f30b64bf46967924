"""Which files of a run's folder are its logs, and which parser each file needs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from tfmetrics_logs.files.arguments import PathLike
from tfmetrics_logs.files.log_format import EARLIER, OUR_EVENT_FILES
from tfmetrics_logs.read.names import AXIS_COLUMNS, NAMED_SEED
from tfmetrics_logs.read.parsers.documents import NPY_START, NPZ_START, DocumentParser, mlflow_key
from tfmetrics_logs.read.parsers.events import EventParser
from tfmetrics_logs.read.parsers.growing import LogParser, opened, text_decoder
from tfmetrics_logs.read.parsers.text_log import TextParser

SETTINGS_FILES = ("config.json", "params.json", "variant.json")
# Of two copies the first is kept, and JSON has more digits than Stable-Baselines3's CSV.
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_OTHER_NAMES = ("progress.txt", "evaluations.npz", "result.json", "metrics.json")
_SET_ASIDE = re.compile(rf"{EARLIER}(-\d+)?/")  # With a number, by `tfmetrics run`.
# An array, or an object that goes on in the next line.
_JSON_DOCUMENT = re.compile(
    r'\s*(\[\s*((\[\s*)?-?\d[\d.e+-]*\s*,|\{\s*")|\{(.*[,:\[{])?\s*\n\s*[^{\s])'
)
_LONE_OBJECT = re.compile(r'\s*\{\s*"(?!format_version)[^\[\n]*\[.*\s*')
_HEAD_BYTES = 1 << 18


def parser_of(path: Path, name: str) -> type[LogParser]:
    """Tells a file's format from its content. `name` is for messages."""
    head, text = _head(path, name)
    # The first record is short and names the format. A renamed or damaged file lacks one sign.
    signs = [head[4:8] == bytes(4), b"brain.Event:" in head[:64], "tfevents" in path.name]
    if sum(signs) >= 2:
        return EventParser
    is_json = _JSON_DOCUMENT.match(text) or _LONE_OBJECT.fullmatch(text)
    is_document = is_json or head.startswith((NPZ_START, NPY_START)) or mlflow_key(path)
    return DocumentParser if is_document else TextParser


def table_files(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Yields each table, and whether it is optional, and so skipped if it is faulty."""
    files = [p for p in _visible(folder) if p.is_file() and p.name not in SETTINGS_FILES]
    optional = [path for path in files if _plain(path).name in _OTHER_NAMES]
    for path in (path for s in _SUFFIXES for path in files if _plain(path).suffix.lower() == s):
        if _plain(path).suffix.lower() != ".json":
            yield path, False
            continue
        # A run also saves settings and timings as .json.
        text = _head(path, path.name)[1]
        first_line, _, rest = text.lstrip().partition("\n")
        has_steps = any(f'"{name}"' in first_line for name in AXIS_COLUMNS["steps"])
        if '"format_version"' in first_line or '"time/total_timesteps"' in first_line:
            yield path, False
        elif (has_steps and rest.startswith("{")) or _plain(path).name == "info.json":
            optional.append(path)
    yield from ((path, True) for path in dict.fromkeys(optional))
    yield from ((path, False) for path in mlflow_files(folder, "metrics"))


def is_monitor(path: PathLike) -> bool:
    """Whether a file is named as Stable-Baselines3 names its monitor files."""
    return _plain(Path(path)).name.endswith("monitor.csv")


def mlflow_files(folder: Path, part: str) -> list[Path]:
    """Returns the files of the "metrics" or the "params", if `folder` is a run of MLflow."""
    paths = sorted((folder / part).rglob("[!.]*")) if (folder / "meta.yaml").is_file() else []
    return list(filter(Path.is_file, paths))


def event_files(folder: Path) -> list[Path]:
    """Returns those in the folder or one level down, and ours at any depth, as of "eval/hard"."""
    places = [folder, *filter(Path.is_dir, _visible(folder))]
    near = [path for place in places for path in _visible(place) if "tfevents" in path.name]
    return [
        path
        for path in dict.fromkeys([*near, *sorted(folder.rglob(OUR_EVENT_FILES))])
        if path.is_file() and not is_set_aside(path.relative_to(folder).as_posix())
        if parser_of(path, path.name) is EventParser
    ]


def category_of(path: Path, run: Path) -> str:
    """Returns the folder of a file within a run's, or "" if it is the run's own."""
    return "/".join(path.relative_to(run).parts[:-1])


def is_set_aside(name: str) -> bool:
    """Whether a path within a folder leads to what a restart has abandoned."""
    return bool(_SET_ASIDE.match(name))


def is_log_name(name: str) -> bool:
    """Whether a file of this name makes its folder a run. Most .json files are settings."""
    path = _plain(Path(name))
    is_table = path.suffix.lower() in _SUFFIXES and path.suffix.lower() != ".json"
    return is_table or path.name in (*_OTHER_NAMES, "info.json", "progress.json")


def are_separate_runs(logs: Sequence[str]) -> bool:
    """Whether logs of those names in one folder are a run each, as seed0.csv and seed1.csv are.

    They are if they name different seeds, or if each has a number and those differ. The number
    of a monitor file is that of an environment.
    """
    seeds = {seed for name in logs for seed in NAMED_SEED.findall(name)}
    numbers = {tuple(re.findall(r"\d+", name)) for name in logs}
    are_numbered = len(numbers) > 1 and all(numbers)
    return len(seeds) > 1 or (are_numbered and not any(map(is_monitor, logs)))


def may_be_read(name: str) -> bool:
    """Whether a file at that path within a run's folder could be a log or its settings."""
    path = PurePosixPath(name.removesuffix(".gz"))
    if is_set_aside(name) or any(part.startswith((".", "/")) for part in path.parts):
        return False
    if len(path.parts) == 1 and (path.suffix.lower() in _SUFFIXES or path.name in _OTHER_NAMES):
        return True
    return "tfevents" in path.name or name.startswith(("meta.yaml", "metrics/", "params/"))


def _head(path: Path, name: str) -> tuple[bytes, str]:
    with opened(path, name) as stream:
        head = stream.read(_HEAD_BYTES)
    return head, text_decoder(head).decode(head)


def _plain(path: Path) -> Path:
    return path.with_suffix("") if path.suffix == ".gz" else path


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
