"""What the writers do with a file that is already there."""

import re

import pytest

from tests.report.helpers import read_csv, read_jsonl, report_of
from tfmetrics import CsvWriter, EpisodeLog, JsonlWriter

CSV = b"format_version,category,step,time,loss\n1,train,1,1000.5,0.125\n"
JSONL = b'{"format_version": 1, "category": "train", "step": 1, "time": 1.5, "stats": {}}\n'


@pytest.mark.parametrize("size", range(0, len(CSV) + 1, 2))
def test_a_csv_cut_anywhere_keeps_only_whole_rows(tmp_path, size):
    path = tmp_path / "log.csv"
    path.write_bytes(CSV[:size])
    with CsvWriter(path) as writer:
        writer.write(report_of(2, {"loss": 4}))
    header, row = CSV.splitlines(keepends=True)
    assert path.read_bytes() == header + row * (size == len(CSV)) + b"2,train,2,1000.5,4.0\n"


@pytest.mark.parametrize("whole_lines", [0, 1])
@pytest.mark.parametrize("missing", [1, 2, 30, len(JSONL) - 1])
def test_a_jsonl_cut_anywhere_keeps_only_whole_lines(tmp_path, whole_lines, missing):
    path = tmp_path / "log.jsonl"
    path.write_bytes(JSONL * whole_lines + JSONL[:-missing])
    with JsonlWriter(path) as writer:
        writer.write(report_of(2, {}))
    assert [line["step"] for line in read_jsonl(path)] == [1] * (whole_lines + (missing == 1)) + [2]


def test_a_cut_line_is_set_aside_with_a_warning(tmp_path, caplog):
    (tmp_path / "log.csv").write_bytes(CSV[:-2])
    with CsvWriter(tmp_path / "log.csv") as writer:
        writer.open()
    assert (tmp_path / ".log.csv.cut").read_bytes() == b"1,train,1,1000.5,0.12\n"
    assert ".log.csv.cut" in caplog.text


@pytest.mark.parametrize(
    ("writer_class", "content", "reason"),
    [
        (CsvWriter, b"name,age\nAda,36", "columns"),
        (CsvWriter, b"my notes", "no line feed"),
        (CsvWriter, JSONL, "line 1"),
        (CsvWriter, CSV.replace(b",", b";"), "comma-separated"),
        (CsvWriter, CSV.replace(b"\n", b"\r"), "no line feed"),
        (CsvWriter, CSV.replace(b"\n", b"\r\n")[:-2], "line 2 may be cut short"),
        (CsvWriter, CSV.replace(b"loss", b"gr\xf6\xdfe"), "line 1 is not UTF-8"),
        (CsvWriter, CSV.replace(b"loss", b"loss,loss"), "same name"),
        (CsvWriter, CSV.replace(b"0.125", b"0,125"), "line 2 has 6 cells"),
        (CsvWriter, CSV + b'1,"train\n', "not valid CSV"),
        (CsvWriter, CSV + b"3,train,2,1,1\n3,tr", "line 3 has format version '3'"),
        (EpisodeLog, CSV, "columns"),
        (JsonlWriter, CSV, "line 1 is not a JSON object"),
        (JsonlWriter, b'{"loss": 1}', "line 1 is not a JSON object"),
        (JsonlWriter, JSONL + b'{"format_version": 3}', "line 2 has format version 3"),
    ],
)
def test_a_foreign_or_newer_file_is_refused_untouched(tmp_path, writer_class, content, reason):
    path = tmp_path / "log"
    path.write_bytes(content)
    for _ in range(2):  # The refusal releases the lock.
        with pytest.raises(ValueError, match=f"{re.escape(str(path))}.*{reason}"):
            writer_class(path).open()
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CSV.replace(b"\n", b"\r\n"),
        re.sub(rb"[^,\n]+", rb'"\g<0>"', CSV),
        CSV + b",,,,\n\n",
    ],
)
def test_a_csv_saved_by_a_spreadsheet_is_continued(tmp_path, content):
    path = tmp_path / "log.csv"
    path.write_bytes(content)
    with CsvWriter(path) as writer:
        writer.write(report_of(2, {"loss": 2}))
        writer.write(report_of(3, {"late": 3}))
    columns = [["loss", "late"], ["0.125", ""], ["2.0", ""], ["", "3.0"]]
    assert [row[4:] for row in read_csv(path)] == columns


def test_a_file_changed_during_the_run_is_read_again(tmp_path):
    path = tmp_path / "log.csv"
    with CsvWriter(path) as writer:
        writer.write(report_of(1, {"a": 1, "b": 2}))
        path.write_bytes(b"format_version,category,step,time,b,a\n1,train,1,1000.5,2,1\n")
        writer.write(report_of(2, {"a": 1, "b": 2}))
        assert read_csv(path)[2][4:] == ["2.0", "1.0"]
        path.unlink()
        writer.write(report_of(3, {"a": 1}))
        assert [row[4:] for row in read_csv(path)] == [["a"], ["1.0"]]
