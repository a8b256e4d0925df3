"""A report that is meant to be pasted in public has no passwords or tokens."""

import pytest

from tests.support.cli import willrun
from willrun._model.credentials import hide_credentials

FAILURE = "ImportError: libGL.so.1: cannot open shared object file: No such file or directory"
SECRET = "s3cr3tXYZ" * 4


@pytest.mark.parametrize(
    "context",
    [
        f"https://me:{SECRET}@pkgs.example.org/simple",
        f"https://{SECRET}@git.example.org/repo.git",
        f"postgresql://me:{SECRET}/x@db.example.org",
        f"https://example.org/w.whl?X-Amz-Signature={SECRET}",
        f"https://example.org/t/{SECRET}/channel",
        f"HF_TOKEN={SECRET}",
        f"AWS_SECRET_ACCESS_KEY={SECRET}",
        f"--api-key {SECRET}",
        f"{{'password': '{SECRET}'}}",
        f"Authorization: Bearer {SECRET}",
        f"curl -u bob:{SECRET}",
        f"Server=x;Uid=sa;Pwd={SECRET};",
        f"DB_PASS={SECRET}",
        f"Cookie: id={SECRET}",
        f"ghp_{SECRET}",
        f"{'x' * 80} https://me:{SECRET * 3}@example.org",
    ],
)
def test_a_quoted_line_loses_its_secret(context):
    result = willrun("explain", "--format", "markdown", stdin=f"{FAILURE} while using {context}\n")
    assert ("while using" in result.stdout, "s3cr3t" in result.stdout) == (True, False)


@pytest.mark.parametrize(
    "line", ["undefined symbol: get_token", "site-packages/tokenizers/tokenizers.abi3.so", "unexpected token: name"]
)
def test_words_that_only_sound_secret_stay(line):
    assert hide_credentials(line) == line
