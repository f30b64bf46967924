"""Keeps API keys, tokens and passwords out of the properties that writers get."""

import re
from typing import Any

from tfmetrics_logs.files.strict_json import to_json_value

MASK = "***"

# Matched against a name's words, so that `max_tokens`, `tokenizer` and `best_key` are no secrets.
_SECRET_WORDS = re.compile(
    r"(password|passwd|passphrase|\bsecret|\bcredential|\bauthorization)s?\b"
    r"|(api|access|private|secret|auth|account|license|ssh|wandb|openai) ?keys?\b"
    r"|(\bauth|\bpwd|^sig|amz signature|goog signature|(api|access|auth) tokens)$"
    r"|(?<![be]os )(?<!pad )(?<!unk )(?<!sep )(?<!cls )(?<!mask )(?<!per )token$"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# `name = `, `"name": ` or `--name `, and the line break that gin puts before a long value.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?:(?P<name>[\w.-]+)["']?[ \t]*[=:]|(?P<flag>--[\w.-]+)[ \t](?![ \t]*-))"""
    r"[ \t]*(?:\\\r?\n\s*)?"
)
_QUOTED = r"""[bru]?(?:'{3}[\s\S]*?'{3}|"{3}[\s\S]*?"{3}|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_VALUE = re.compile(rf"{_QUOTED}|(?:Bearer |Basic )?\S*[^\s,'\")\]}}]")
_QUOTED_OR_BRACKET = re.compile(rf"{_QUOTED}|(?P<opens>[(\[{{])|(?P<closes>[)\]}}])")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)(?!\d+/)[^\s,]+(?=@)")
_NOTHING = ("None", "True", "False", "null", "true", "false", "''", '""')


def masked(key: str, value: Any) -> Any:
    """`value` as JSON values, with `***` for whatever is named like a secret, at any depth."""
    return _masked(to_json_value(value), _is_secret(key))


def masked_text(text: str) -> str:
    """Masks the secrets in a gin config, a command line, a URL or the like."""
    text = _URL_PASSWORD.sub(rf"\g<1>{MASK}", text)
    macros = {text[start:end] for start, end in _secret_spans(text, set())}
    pieces, position = [], 0
    for start, end in _secret_spans(text, macros):  # In gin, `api_key = %KEY` makes KEY a secret.
        is_literal = text[start] == "%" or text[end - 1] in "'\")]}"  # So a config still parses.
        pieces += [text[position:start], f"'{MASK}'" if is_literal else MASK]
        position = end
    return "".join([*pieces, text[position:]])


def _is_secret(name: str) -> bool:
    """By its last part, since the others name a scope or a class."""
    words = _WORD.findall(re.split(r"[./]", name)[-1])
    return _SECRET_WORDS.search(" ".join(words).lower()) is not None


def _masked(value: Any, is_secret: bool) -> Any:
    if value is None or isinstance(value, bool) or value == "":  # They tell whether one was given.
        return value
    if is_secret:
        return MASK
    if isinstance(value, dict):
        return {key: _masked(item, _is_secret(key)) for key, item in value.items()}
    if isinstance(value, list):
        pairs = zip([None, *value], value, strict=False)
        return [_masked(item, _is_secret_flag(before)) for before, item in pairs]
    return masked_text(value) if isinstance(value, str) else value


def _is_secret_flag(item: Any) -> bool:
    """As in `sys.argv`, where its value is the next item."""
    return isinstance(item, str) and bool(re.fullmatch(r"--[\w.-]+", item)) and _is_secret(item)


def _secret_spans(text: str, macros: set[str]) -> list[tuple[int, int]]:
    spans, position = [], 0
    while match := _ASSIGNMENT.search(text, position):
        name, position = match["name"] or match["flag"], match.end()
        if _is_secret(name) or f"%{name}" in macros:
            start, position = position, _end_of_value(text, position)
            if position > start and text[start:position] not in _NOTHING:
                spans.append((start, position))
    return spans


def _end_of_value(text: str, start: int) -> int:
    if not text.startswith(("(", "[", "{"), start):
        return value.end() if (value := _VALUE.match(text, start)) else start
    depth = 0
    for token in _QUOTED_OR_BRACKET.finditer(text, start):
        depth += bool(token["opens"]) - bool(token["closes"])
        if not depth:
            return token.end()
    return len(text)
