"""Secrets in properties."""

import argparse

import gin
import pytest

from tfmetrics_logs.files.secrets import masked
from tfmetrics_logs.files.urls import without_credentials

SECRETS = [
    *["api_key", "WANDB_API_KEY", "apiKey", "APIKEY", "x-api-key", "hf_token", "accessToken"],
    *["token", "password", "db/password", "PGPASSWORD", "client_secret", "AWS_SECRET_ACCESS_KEY"],
    *["credentials", "Authorization", "private_key", "auth", "passwords", "api_key_2"],
    *["hf_key", "db_pass", "DB_PW", "slack_webhook_url", "SENTRY_DSN", "Cookie"],
    *["gemini_key", "token_hf", "hf_tokens", "github_pat", "dbpass", "creds"],
    *["secrets.db", "db.password.value", "secrets/db", "Token.value", "wandb.key", "a/api.key/b"],
]
SETTINGS = [
    *["max_tokens", "tokenizer", "token_dim", "eos_token", "pad_token_id", "cost_per_token", "key"],
    *["best_key", "reward_key", "author", "passes", "secretary", "Token.size", "rng_key"],
    *["forward_pass", "low_pass", "bypass", "hooks", "credit_assignment", "token_count"],
    *["num_tokens", "model.num_tokens.train", "tokenizer.name", "best.key"],
]


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_is_masked_at_any_depth(name):
    assert masked(name, "hunter2") == masked(name, "1234") == "***"
    assert masked(name, {"a": ["b", 1]}) == {"a": ["***", 1]}
    assert masked("headers", [(name, "hunter2")]) == [[name, "***"]]
    nest = argparse.Namespace(rate=0.1, parts=[{name: "hunter2"}])
    assert masked("args", nest) == {"rate": 0.1, "parts": [{name: "***"}]}
    assert masked("text", f"a = 1\n{name} = 'it\\'s one'\nb = 2") == f"a = 1\n{name} = '***'\nb = 2"


@pytest.mark.parametrize("name", SETTINGS)
def test_other_settings_stay(name):
    for value in ("word", {name: 3}, f"f.{name} = 'word'"):
        assert masked(name, value) == value


@pytest.mark.parametrize(
    "value",
    [
        {"sig": 0.1, "start_token": 1, "token": {"dim": 64}},
        "f.sig = (1e-3, -0.5)\nf.start_token = 1",
        "run.py --start-token 1 --sig=.1",
        ["ssh://git@host/a", "postgresql://me@db/runs", "https://host/a@b"],
        "abfs://a-long-containers-name@account.dfs.core.windows.net/run",
        "runs/hf_a_model_with_a_long_name",
    ],
)
def test_only_text_is_a_secret_and_not_all_of_it(value):
    assert masked("config", value) == value


def test_two_levels_may_name_a_secret_together():
    config = {"wandb": {"key": "hunter2", "project": "rl"}, "sort": {"key": "step"}}
    assert masked("config", config) == config | {"wandb": {"key": "***", "project": "rl"}}


def test_an_empty_secret_is_not_masked():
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
        ("Authorization: Token abc", "Authorization: ***"),
        ("https://host/a?b=1&key=abc&c=2", "https://host/a?b=1&key=***&c=2"),
        ("https://api.telegram.org/bot1:abc/send", "https://api.telegram.org/bot***/send"),
        ("-----BEGIN PRIVATE KEY-----\nabc\n-----END", "-----BEGIN PRIVATE KEY-----***-----END"),
        ("run.py --password 1234", "run.py --password ***"),
        ("git+https://abc@host/a.git", "git+https://***@host/a.git"),
        (f"https://{'a1' * 9}:x-oauth-basic@host/a", "https://***:***@host/a"),
        (f"nats://{'a1' * 9}@host", "nats://***@host"),
        ("https://0a1b@o1.ingest.sentry.io/2", "https://***@o1.ingest.sentry.io/2"),
        ("https://hooks.slack.com/services/T0/B0/abc", "https://hooks.slack.com/***"),
        ("f.to = 'https://host/api/webhooks/1/abc'", "f.to = 'https://host/api/webhooks/***'"),
        ("f.h = [('X-Api-Key', 'abc'), ('A', 'b')]", "f.h = [('X-Api-Key', '***'), ('A', 'b')]"),
        (f"login hf_{'aB' * 17}", "login ***"),
    ],
)
def test_secrets_within_text_are_masked(value, expected):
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


def test_an_azure_container_is_no_credential():
    url = "abfs://container@account.dfs.core.windows.net/run"
    assert without_credentials(f"{url}?sig=abc") == url
    assert without_credentials("abfs://me:abc@account/run") == "abfs://account/run"
