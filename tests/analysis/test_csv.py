"""Tables as people save them."""

import csv
import gzip
import io

import numpy as np
import pytest

from tests.analysis.logs import SB3, values, write
from tfmetrics_logs.analysis import load
from tfmetrics_logs.read.parsers import growing

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLEAN = "caseid,reward,x1,method\n1,-1500.25,0.5,de\n2,3.125,,de\n3,1e-3,7,pso\n"
EXPECTED = {"caseid": [1, 2, 3], "reward": [-1500.25, 3.125, 0.001], "x1": [0.5, 7]}


def quote_all(table):
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_ALL).writerows(csv.reader(table.splitlines()))
    return out.getvalue()


SAVED = {
    "clean": lambda t: t,
    "bom": lambda t: t.encode("utf-8-sig"),
    "utf-16": lambda t: t.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda t: ("\ufeff" + t).encode("utf-16-be"),
    "code page": lambda t: ("Größe\n" + t).encode("cp1252"),
    "cr": lambda t: t.replace("\n", "\r"),
    "decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "semicolons": lambda t: t.replace(",", ";"),
    "title": lambda t: "Run 3, seed 1, CartPole, final, really\n\n" + t,
    "padded title": lambda t: "Results,,,\nseed,3,,\n,,,\n" + t,
    "blank rows": lambda t: t.replace("\n", "\n\n,,,\n  \n"),
    "spaces": lambda t: t.replace(",", " , "),
    "trailing delimiters": lambda t: t.replace("\n", ",\n"),
    "quoted": quote_all,
    "header repeated": lambda t: t + t.splitlines()[0] + "\n",
    "no last line end": lambda t: t.rstrip(),
    "delimiters after the header only": lambda t: t.replace("\n", ",,\n", 1),
    "spaces before quotes": lambda t: quote_all(t).replace(",", ", "),
    "gzip": lambda t: gzip.compress(t.encode()),
    "comment": lambda t: t + "# done\n",
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_saved_file_gives_the_numbers_of_a_clean_one(tmp_path, save):
    assert values(write(tmp_path / "any.name", save(CLEAN))) == EXPECTED
    progress = SB3 / "progress.csv"
    assert values(write(tmp_path / "progress", save(progress.read_text()))) == values(progress)


def test_known_columns_are_found_in_any_case_and_keys_stay_as_in_the_file(tmp_path):
    run = load(write(tmp_path / "a.csv", " Total Timesteps ,Reward\n10,1\n20,2\n"))
    assert run["Reward"].axes["steps"].tolist() == [10, 20]
    assert run["Total Timesteps"].is_axis


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("a;b\n1.234,5;1.000\n", {"a": [1234.5], "b": [1000]}),
        ('a,b\n"1,234.5","1,000"\n', {"a": [1234.5], "b": [1000]}),
        ("a;b\n1,234;2\n", {"a": [1.234], "b": [2]}),
        ("a;b\n0.5;0,25\n", {"a": [0.5], "b": [0.25]}),
        ("a\n1,5\n", {"a": [1.5]}),
        (",a\n0,5\n1,7\n", {"column 1": [0, 1], "a": [5, 7]}),
        ("a,b\n\u22122,1 000\n1,n/a\n", {"a": [-2, 1], "b": [1000]}),
        ("step,0.5\n1,2\n", {"step": [1], "0.5": [2]}),
        ("id,a\n1_2,3\n", {"a": [3]}),
        ('note,a\n"two\nlines",3\nx,4\n', {"a": [3, 4]}),
    ],
)
def test_spellings_of_numbers_and_headers(tmp_path, table, expected):
    assert values(write(tmp_path / "a.csv", table)) == expected


def test_every_digit_survives_across_blocks_and_batches(tmp_path):
    rng = np.random.default_rng(0)
    numbers = (rng.normal(size=60_000) * 10.0 ** rng.integers(-30, 30, 60_000)).tolist()
    table = "i,é\r\n" + "".join(f"{i},{x!r}\r\n" for i, x in enumerate(numbers))
    assert values(write(tmp_path / "a.csv", table.encode("utf-16")))["é"] == numbers


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a\tb\n1\t1,234\n", "line 2: the mark in '1,234' may be for decimals or for thousands"),
        ("step;a\n1.000;1\n2.000;2\n", "line 2: the mark in '1.000'"),
        ("a;b;c\n0.5;0,5;1.000\n", "line 2: the mark in '1.000'"),
        ("a;b\n1;0,5\n2;0.5\n", "line 3: '0.5' in column 'b' has another decimal mark"),
        ("a,b\n1,2\n\n2,#DIV/0!\n3,4\n", "line 4: '#DIV/0!' in column 'b' is not a number"),
        ("a,b\n1,2\n2,3,5\n", "line 3: 3 cells under a header of 2"),
        ("a,a\n1,2\n", "line 1: two columns are named 'a'"),
        ('a,b\n1,2\n2,"3\n4,5\n', "line 3: a quote is never closed"),
        ("a,b,c\n1,2,3\n\n4,6\n", "line 4: 2 cells under a header of 3"),
        ("r,l,t21.0,764,3.2\n5,9,4.1\n6,9,5\n", "line 2: 3 cells .* the header a line of its own"),
        ("step\t\ta\n1\t2\t\n2\t3\t4\n", "line 2: column 2 has numbers but no name"),
    ],
)
def test_an_ambiguous_file_names_cause_file_and_line(tmp_path, table, message):
    with pytest.raises(ValueError, match=rf"bad\.csv, {message}"):
        load(write(tmp_path / "bad.csv", table))


@pytest.mark.parametrize(
    ("table", "message", "expected"),
    [
        ("a,b\n1,2\n3", "line 3: skipped the last line", {"a": [1], "b": [2]}),
        ("a,b\n1,2\n3,1e-", "line 3: skipped the last line", {"a": [1], "b": [2]}),
        ("a,b\n1,x\n2,y\n3,7\n", "line 2: .* the column is skipped", {"a": [1, 2, 3]}),
        ('a,b\n1,"[1, 2]"\n', "line 2: .* the column is skipped", {"a": [1]}),
    ],
)
def test_what_is_no_number_is_warned_of(tmp_path, table, message, expected):
    with pytest.warns(UserWarning, match=rf"a\.csv, {message}"):
        found = values(write(tmp_path / "a.csv", table))
    assert {key: found[key] for key in found if key != "step"} == expected


def test_the_steps_of_each_episode_are_not_taken_for_a_resume(tmp_path):
    run = load(write(tmp_path / "a.csv", "episode,steps,a\n1,9,1\n2,20,2\n3,15,3\n4,20,4\n"))
    assert run["a"].values.tolist() == [1, 2, 3, 4]
    assert (list(run["a"].axes), run["steps"].is_axis) == (["episodes"], False)


def test_a_sampled_input_named_step_is_no_axis(tmp_path):
    run = load(write(tmp_path / "a.csv", "caseid,reward,step\n1,1,2\n2,2,5\n3,3,3\n4,4,5\n"))
    assert run["reward"].values.tolist() == run["reward"].axes["steps"].tolist() == [1, 2, 3, 4]


def test_rows_that_share_a_step_all_count(tmp_path):
    assert values(write(tmp_path / "a.csv", "step,a\n1,1\n1,2\n2,3\n"))["a"] == [1, 2, 3]


@pytest.mark.parametrize("times", ["0\n2", "1800000000\n1800000002", "1.8e12\n1800000002000"])
def test_time_is_elapsed_seconds(tmp_path, times):
    path = write(tmp_path / "a.csv", "a,time\n1," + times.replace("\n", "\n1,") + "\n")
    assert load(path)["a"].axes["time"].tolist() == [0, 2]


@pytest.mark.parametrize("content", [b"", b"a,b\n", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\0" * 99])
def test_a_file_without_numbers_is_refused(tmp_path, content):
    with pytest.raises(ValueError, match=r"no numeric series|in no format that tfmetrics reads"):
        load(write(tmp_path / "a.csv", content))


def test_a_line_or_a_file_past_its_limit_is_refused(tmp_path, monkeypatch):
    path = write(tmp_path / "a.csv", "a,b\n1,2\n" + "1" * (growing.MAX_LINE_CHARACTERS + 1) + "\n")
    with pytest.raises(ValueError, match="line 3: longer than the limit of 1,048,576"):
        load(path)
    monkeypatch.setattr(growing, "MAX_FILE_BYTES", 1000)
    with pytest.raises(ValueError, match="past the limit of 1,000"):
        load(path)


def test_late_floats_gaps_and_text_are_read_like_early_ones(tmp_path):
    start = "step,a,note\n" + "".join(f"{i},{i % 7},{'x' * 90}\n" for i in range(10_400))
    long_note = '"' + "line\n" * 10_000 + '"'  # It spans the end of the first block.
    start += f"10400,1,{long_note}\n" + "".join(
        f"{i},1,{'x' * 90}\n" for i in range(10_401, 22_000)
    )
    run = values(write(tmp_path / "a.csv", start + "22000,0.25,\n22001,,\n22002,nan,\n"))
    np.testing.assert_equal((len(run["a"]), run["a"][-3:]), (22_002, [1, 0.25, np.nan]))
    with pytest.raises(ValueError, match="line 32002: 'oops' in column 'a'"):
        load(write(tmp_path / "a.csv", start + "22000,oops,\n"))


def test_zeros_from_a_power_cut_cost_only_the_last_line(tmp_path):
    with pytest.warns(UserWarning, match="line 3: skipped the last line"):
        assert values(write(tmp_path / "a.csv", "a\n1\n2" + "\0" * 3_000_000)) == {"a": [1]}


def test_limits_apply_to_what_gzip_unpacks_to(tmp_path, monkeypatch):
    line = gzip.compress(b"a,b\n1,2\n" + b"1" * (growing.MAX_LINE_CHARACTERS + 1))
    with pytest.raises(ValueError, match="line 3: longer than the limit"):
        load(write(tmp_path / "a.csv.gz", line))
    with pytest.raises(ValueError, match="damaged gzip"):
        load(write(tmp_path / "a.csv.gz", line[:30]))
    monkeypatch.setattr(growing, "MAX_FILE_BYTES", 100_000)
    for text in ("a\n" + "1\n" * 100_000, "[" + "1," * 100_000 + "1]"):
        with pytest.raises(ValueError, match="past the limit of 100,000 bytes"):
            load(write(tmp_path / "a.gz", gzip.compress(text.encode())))
