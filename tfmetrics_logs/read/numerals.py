"""Numbers as programs and spreadsheets spell them."""

import contextlib
import re

import pyarrow as pa
import pyarrow.compute as pc

_MISSING = ["", "-", "na", "n/a", "#n/a", "none", "null"]
_FLAGS = ["false", "true"]
_GROUP_MARKS = {".": ", '\u2019\u00a0\u202f", ",": ". '\u2019\u00a0\u202f"}  # By decimal mark.
_NO_TEXT = pa.array([], pa.bool_())
_CELLS_OF_EVIDENCE = 1_000
_DRESSED = re.compile(
    r"[-+]?(\w*\(|[$€£] ?)-?[\d.,]+(e[-+]?\d+)?\)?|-?[\d.,]+ ?[-%$€£a-zA-Z]{1,4}|\[+ *-?\d.*\]"
)


def _grammar(decimal: str) -> re.Pattern[str]:
    integer = f"[1-9][0-9]{{0,2}}(?:[{_GROUP_MARKS[decimal]}][0-9]{{3}})+|[0-9]+"
    finite = f"(?:(?:{integer})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[+\u2212-]?[0-9]+)?"
    return re.compile(f"^[+\u2212-]?(?:{finite}|nan|inf|infinity)$")


_GRAMMARS = {decimal: _grammar(decimal) for decimal in _GROUP_MARKS}
_EITHER = re.compile("|".join(grammar.pattern for grammar in _GRAMMARS.values()), re.I)


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or holds one of the usual words for that."""
    return cell.strip().lower() in _MISSING


def is_no_value(cell: str) -> bool:
    """Whether a cell is missing, NaN or infinite."""
    return is_missing(cell) or cell.strip().lower() in ("nan", "inf", "infinity")


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return _EITHER.match(cell.strip()) is not None


def decimal_marks(cell: str) -> list[str]:
    """Returns the decimal marks under which a cell is a number: none for text."""
    return [mark for mark, grammar in _GRAMMARS.items() if grammar.match(cell.strip().lower())]


def is_dressed_number(cell: str) -> bool:
    """Whether text is a number with something around it, like 12%, tensor(3.) or [1, 2]."""
    return bool(_DRESSED.fullmatch(cell.strip()))


def parse(cells: pa.Array, decimal: str) -> tuple[pa.Array, pa.Array, int]:
    """Reads `[N]` cells, of which True and False are 1 and 0.

    Returns:
        Their float64 `[N]` numbers, null where there is none; a mask of those that hold text,
        which may be empty if none does; and how many are True or False.
    """
    if not pa.types.is_dictionary(cells.type) and (decimal == "." or cells.type != pa.string()):
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64(), safe=False), _NO_TEXT, 0
    encoded = cells.dictionary_encode()  # Each different cell is read once.
    cells, rows = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary)), encoded.indices
    plain = pc.if_else(pc.match_substring_regex(cells, _GRAMMARS[decimal].pattern), cells, None)
    plain = pc.replace_substring_regex(plain, f"[{_GROUP_MARKS[decimal]}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
    flags = pc.index_in(cells, pa.array(_FLAGS)).cast(pa.float64())
    numbers = pc.coalesce(plain.cast(pa.float64()), flags)
    is_text = pc.and_not(numbers.is_null(), pc.is_in(cells, pa.array(_MISSING)))
    if numbers.null_count == len(numbers):
        return pa.nulls(len(rows), pa.float64()), _per_row(is_text, rows), 0
    return numbers.take(rows), _per_row(is_text, rows), _per_row(flags.is_valid(), rows).true_count


def _per_row(mask: pa.Array, rows: pa.Array) -> pa.Array:
    """`mask.take(rows)`, which is quicker where the mask is the same throughout."""
    is_mixed = mask.true_count and mask.false_count
    return mask.take(rows) if is_mixed else pa.repeat(bool(mask.true_count), len(rows))


def decimal_evidence(cells: pa.Array) -> tuple[str | None, int | None]:
    """Looks at the start of a column for its decimal mark.

    Returns the mark of the first cell that is a number under one mark only, such as 0.5 or 0,5,
    and the index of the first cell before it that is a number under both, such as 1,234.
    """
    ambiguous, distinct = None, cells.unique()
    marked = pc.match_substring_regex(distinct, "[.,]")
    for cell in distinct.filter(marked)[:_CELLS_OF_EVIDENCE].to_pylist():
        marks = decimal_marks(cell)
        if len(marks) == 1:
            return marks[0], ambiguous
        if marks and ambiguous is None:
            ambiguous = pc.index(cells, cell).as_py()
    return None, ambiguous
