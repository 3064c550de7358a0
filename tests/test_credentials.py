"""Secrets are known by name and by content, and ordinary code is not taken for them."""

import random
import string

import pytest

from metaopt.credentials import find_secrets, is_secret_file, without_values


def drawn(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def test_files_are_known_by_name():
    secret = ".env .env.local .envrc deploy/prod.env PROD.ENV .streamlit/secrets.toml .netrc"
    secret += " credentials.json .aws/config id_ed25519 openai_api_key.txt prod.tfvars"
    ordinary = ".env.example sample.env secrets.example.toml secrets.py env.yaml docs/secrets.md"
    ordinary += " credentials/store.py id_rsa.pub tokenizer.json keys.json environment.yml"
    assert list(filter(is_secret_file, f"{secret} {ordinary}".split())) == secret.split()


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("client = Github('{}')", f"ghp_{drawn(36)}"),
        ("Use {} for payments.", f"sk_live_{drawn(24)}"),
        ('client = OpenAI("{}")', f"sk-proj-{drawn(48)}"),
        ("export SEARCH_TOKEN={}\n", drawn(32, "0123456789abcdef")),
        ("aws_secret_access_key = {}", drawn(40)),
        ('{{"apiKey": "{}"}}', drawn(32)),
        ('os.environ.get("MAPS_KEY", "{}")', drawn(30)),
        ("db:\n  password: {}\n", "hunter2-Xk!"),
        ("postgres://app:{}@db.internal/shop", drawn(14)),
        ("Authorization: Bearer {}\n", drawn(28)),
        ("-----BEGIN PRIVATE" + " KEY-----\n{}-", drawn(64)),
    ],
    ids=range(11),
)
def test_a_secret_is_found(text, secret):
    assert secret in find_secrets(text.format(secret))


@pytest.mark.parametrize(
    "text",
    [
        'api_key = os.environ["OPENAI_API_KEY"]',
        'api_key="not-needed", max_tokens=128000, eos_token = "<|im_end|>"',
        "OPENAI_API_KEY=sk-your-key-here-0123456789",
        'postgresql://user:pass@localhost/db or "redis://:${PASSWORD}@cache"',
        f'"integrity": "sha512-{drawn(86)}==", cache_key = "{drawn(32)}"',
        f'{{"nextPageToken": "{drawn(32)}", "task-{drawn(30)}": 1}}',
        "password = hashed_password_sha256\nSECRET = 'SECRET_TOOL_OUTPUT_123'",
    ],
    ids=range(7),
)
def test_ordinary_text_holds_none(text):
    assert not find_secrets(text)


def test_a_file_keeps_its_form_and_none_of_its_values():
    text = '[db]\nword = "open sesame"\nexport A=b=c # d\n"list": ["e", "f"],\n'
    text += "port=5432\nQUJD==\nbare line"
    assert without_values(text).replace("withheld_secret", "?").split("\n") == [
        *("[db]", 'word = "?"', "export A=?", '"list": ["?", "?"],', "port=1", "")
    ]
