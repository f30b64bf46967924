"""Secrets in properties."""

import argparse

import gin
import pytest

from tfmetrics.report.secrets import masked

SECRETS = [
    *["api_key", "WANDB_API_KEY", "apiKey", "APIKEY", "x-api-key", "hf_token", "accessToken"],
    *["token", "password", "db/password", "PGPASSWORD", "client_secret", "AWS_SECRET_ACCESS_KEY"],
    *["credentials", "Authorization", "private_key", "auth", "passwords", "api_key_2"],
]
SETTINGS = [
    *["max_tokens", "tokenizer", "token_dim", "eos_token", "pad_token_id", "cost_per_token", "key"],
    *["best_key", "reward_key", "author", "passes", "secretary", "Token.size", "rng_key"],
]


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_is_masked_at_any_depth(name):
    assert masked(name, "hunter2") == masked(name, 1234) == masked(name, {"a": ["b"]}) == "***"
    nest = argparse.Namespace(rate=0.1, parts=[{name: "hunter2"}])
    assert masked("args", nest) == {"rate": 0.1, "parts": [{name: "***"}]}
    assert masked("text", f"a = 1\n{name} = 'it\\'s one'\nb = 2") == f"a = 1\n{name} = '***'\nb = 2"


@pytest.mark.parametrize("name", SETTINGS)
def test_other_settings_stay(name):
    for value in ("word", {name: 3}, f"f.{name} = 'word'"):
        assert masked(name, value) == value


def test_it_still_shows_that_no_secret_was_given():
    for value in ({"token": None, "use_auth_token": True, "password": ""}, "f.token = None\n"):
        assert masked("args", value) == value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("run.py --api-key abc --seed 1", "run.py --api-key *** --seed 1"),
        ("run.py --token=a,b --no-auth --seed=1", "run.py --token=*** --no-auth --seed=1"),
        (["--token", "abc", "--password=abc", "1"], ["--token", "***", "--password=***", "1"]),
        ("postgresql://me:a@b@db:5432/runs", "postgresql://me:***@db:5432/runs"),
        ("Config(token='abc', rate=0.1)", "Config(token='***', rate=0.1)"),
        ("password: abc\nrate: 0.1", "password: ***\nrate: 0.1"),
        ("Authorization: Bearer abc", "Authorization: ***"),
    ],
)
def test_secrets_within_text(value, expected):
    assert masked("note", value) == expected == masked("note", expected)


@gin.configurable
def connect(api_key, password, token, auth, options, rate): ...


def test_a_gin_config_keeps_all_else_and_still_parses():
    gin.parse_config(f"""
        MINE = 'hunter2'
        connect.api_key = %MINE
        connect.password = '{"hunter2 )" * 30}'
        connect.token = '{"hunter2" * 30}'
        connect.auth = ('me', 'hunter2')
        connect.options = {{'retries': 3, 'secret': 'hunter2'}}
        connect.rate = 0.1
    """)
    connect()
    config = gin.operative_config_str()
    assert "hunter2" not in masked("gin", config) + masked("gin", gin.config.markdown(config))
    gin.clear_config()
    gin.parse_config(masked("gin", config))
    assert gin.get_bindings(connect) == {
        **dict.fromkeys(["api_key", "password", "token", "auth"], "***"),
        "options": {"retries": 3, "secret": "***"},
        "rate": 0.1,
    }
