"""Keeps API keys, tokens and passwords out of what is written or shown."""

import itertools
import re

from tfmetrics_logs.files.strict_json import Json, to_json_value
from tfmetrics_logs.files.urls import AZURE_SCHEME

MASK = "***"

# Matched against a name's words, so that `max_tokens`, `tokenizer` and `best_key` are no secrets.
_SECRET_WORDS = re.compile(
    r"(password|passwd|passphrase|\bsecret|\bcred(ential)?|\bauthorization|webhook)s?\b"
    r"|(api|access|private|secret|auth|account|license|ssh|encryption|signing|\bapp|\bclient"
    r"|gemini|groq|mistral|cohere|openrouter|deepseek|google|gcp|kaggle|\bsas|service"
    r"|wandb|openai|anthropic|\bhf|hugging ?face|github|aws|azure|comet|neptune) ?keys?\b"
    r"|(\bauth|\bpwd?|\bdsn|\bcookie|^sig|amz signature|goog signature)$"
    r"|((api|access|auth|hf) tokens|git(hub|lab) pat|\b(db|pg)pass)$"
    r"|\btoken (hf|github|wandb|slack|telegram)$"
    # `db_pass` and `bot_token`, but not `forward_pass` or `eos_token`.
    r"|^(?!.*\b(forward|backward|low|high|band|first|second|single|multi) pass).*\bpass$"
    r"|(?<![be]os )(?<!pad )(?<!unk )(?<!sep )(?<!cls )(?<!mask )(?<!per )token$"
)
# Whatever they are named: each follows its group.
_SECRET_SHAPES = re.compile(
    r"(https?://)[^\s/:@]+(?=:?@)"  # A token as a URL's user, as in a Sentry DSN.
    rf"|(\b(?!{AZURE_SCHEME})\w+://)[^\s/:@]{{16,}}(?=(?::[^\s/@]*)?@)"
    # A webhook, a key in a URL, a private key, a header, and tokens with a well-known start.
    r"""|(https?://(?:hooks\.|[^\s'"]{0,200}?webhook)[^\s/'"]*/)[^\s'"]+"""
    r"|(api\.telegram\.org/bot|https?://[^\s?]{1,200}\?(?:[^\s&]{0,200}&){0,20}key=)[\w:.~%-]+"
    r"|(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)(?:[\w\s+/=]|\\n)+"
    r"|(\bBearer )[\w.~+/=-]{8,}"
    r"|()\b(?:hf_|gh[pos]_|github_pat_|sk-|xox[bp]-)(?=[\w-]{0,60}[A-Z])[\w-]{20,}"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# `name = `, `"name": `, `("name", ` or `--name `, and the line break that gin puts before a value.
_ASSIGNMENT = re.compile(
    r"""(?<![\w./-])(?:([\w./-]+)["']?[ \t]*[=:]|(--[\w.-]+)[ \t](?![ \t]*-))"""
    r"""(?:[ \t]*(?:\\\r?\n\s*)?)|[(\[]b?["']([\w.-]+)["'],\s*"""
)
_QUOTED = r"""[bru]?(?:'{3}[\s\S]*?'{3}|"{3}[\s\S]*?"{3}|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_VALUE = re.compile(rf"{_QUOTED}|(?:(?i:Bearer|Basic|Token|Bot|Api-?Key) )?\S*[^\s,'\")\]}}]")
_QUOTED_OR_BRACKET = re.compile(rf"{_QUOTED}|(?P<opens>[(\[{{])|(?P<closes>[)\]}}])")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)(?!\d+/)[^\s,]+(?=@)")
_NO_TEXT = re.compile(r"""(?:None|null|[Tt]rue|[Ff]alse|''|""|[][(),\s])*""")
_NUMBER = re.compile(r"[-+]?(?<![\w.])(?:\d{1,9}(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?(?![\w.])")


def masked(key: str, value: object) -> Json:
    """`value` as JSON values, with `***` for any text that is named like a secret, at any depth."""
    return _masked(to_json_value(value), key, _is_secret(key))


def masked_text(text: str) -> str:
    """Masks the secrets in a gin config, a command line, a URL or the like."""
    text = _SECRET_SHAPES.sub(lambda match: "".join(match.groups("")) + MASK, text)
    text = _URL_PASSWORD.sub(rf"\g<1>{MASK}", text)
    macros = {text[start:end] for start, end in _secret_spans(text, set())}
    pieces, position = [], 0
    for start, end in _secret_spans(text, macros):  # In gin, `api_key = %KEY` makes KEY a secret.
        is_literal = text[start] == "%" or text[end - 1] in "'\")]}"  # So a config still parses.
        pieces += [text[position:start], f"'{MASK}'" if is_literal else MASK]
        position = end
    return "".join([*pieces, text[position:]])


def _is_secret(name: str) -> bool:
    """Whether any part of a path such as "db.password.value" says so, or two parts: "api.key"."""
    parts = [" ".join(_WORD.findall(part)).lower() for part in re.split(r"[./]", name)]
    pairs = map(" ".join, itertools.pairwise(parts))
    return parts[-1] != "size" and any(map(_SECRET_WORDS.search, [*parts, *pairs]))


def _masked(value: Json, name: str, is_secret: bool) -> Json:
    """`name` is the key that holds `value`."""
    if isinstance(value, str):
        return MASK if is_secret and value else masked_text(value)
    if isinstance(value, dict):
        return {k: _masked(v, k, is_secret or _is_secret(f"{name}/{k}")) for k, v in value.items()}
    if isinstance(value, list):
        pairs = zip([None, *value], value, strict=False)
        return [_masked(v, name, is_secret or _names_next(before, value)) for before, v in pairs]
    return value


def _names_next(item: Json, items: list[Json]) -> bool:
    """Whether it calls the next item a secret, as a flag in `sys.argv` or a header in a pair."""
    pattern = r"[\w./'-]+" if len(items) == 2 else r"--[\w.-]+"
    return isinstance(item, str) and bool(re.fullmatch(pattern, item)) and _is_secret(item)


def _secret_spans(text: str, macros: set[str]) -> list[tuple[int, int]]:
    spans, position = [], 0
    while match := _ASSIGNMENT.search(text, position):
        name, position = "".join(match.groups("")), match.end()
        if _is_secret(name) or f"%{name}" in macros:
            start, position = position, _end_of_value(text, position)
            value = text[start:position]  # Unquoted digits may still be a password.
            if not _NO_TEXT.fullmatch(value if "pass" in name.lower() else _NUMBER.sub("", value)):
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
