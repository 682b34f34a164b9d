"""A private key that is written in code or documents reaches no agent."""

import base64
import hashlib
import json
import textwrap

import pytest

from swe_flywheel.environments.roles.credentials import (
    BLANKED,
    BLANKED_FOR_AGENTS,
    remove_credentials,
    without_credential_files,
)
from swe_flywheel.environments.statements.leaks import LeakDetector
from tests.repositories import tree

BODY = textwrap.wrap(base64.b64encode(hashlib.shake_128().digest(200)).decode(), 64)
LINES = ["-----BEGIN RSA PRIVATE KEY-----", *BODY, "-----END RSA PRIVATE KEY-----"]
PEM = "\n".join(LINES)
IN_PYTHON = [
    f'KEY = """{PEM}"""\n',
    f"KEY = {PEM!r}\n",
    "KEY = (\n" + "".join(f'    b"{line}\\r\\n"\n' for line in LINES) + ").decode()\n",
    f"import json\nKEY = json.loads({json.dumps({'key': PEM})!r})['key']\n",
    f"KEY = '\\n'.join({LINES!r})\n",
]


def shows_the_key(files):
    return any(line[:10].encode() in file.data for file in files.values() for line in BODY)


@pytest.mark.parametrize("source", IN_PYTHON)
def test_a_key_in_the_source_is_blanked_and_the_code_still_runs(source):
    cleaned, fates = remove_credentials(tree({"pkg/keys.py": source}))
    names = {}
    exec(cleaned["pkg/keys.py"].data, names)
    assert not shows_the_key(cleaned) and fates == {"pkg/keys.py": BLANKED}
    assert list(map(len, names["KEY"].split("-----")[2].split())) == list(map(len, BODY))


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("README.md", f"Use this key:\n\n{textwrap.indent(PEM, '    ')}\n"),
        ("docs/setup.rst", PEM.replace("KEY-----\n", "KEY-----\nProc-Type: 4,ENCRYPTED\n\n", 1)),
        ("src/sign.js", " +\n".join(f"'{line}\\n'" for line in LINES)),
        ("deploy/push.sh", f"cat > key <<EOF\n{PEM}\nEOF\n"),
        ("pkg/old.py", textwrap.indent(PEM, "# ")),
    ],
)
def test_a_key_in_any_other_text_is_blanked(path, text):
    cleaned = remove_credentials(tree({path: text})).tree
    assert not shows_the_key(cleaned) and len(cleaned[path].data) == len(text)
    assert remove_credentials(cleaned).tree == cleaned


def test_a_key_in_a_test_stays_for_grading_and_is_hidden_from_agents_and_statements():
    files = tree({"tests/test_sign.py": IN_PYTHON[0], "README.md": PEM})
    cleaned, fates = remove_credentials(files)
    assert cleaned["tests/test_sign.py"] == files["tests/test_sign.py"]
    assert fates["tests/test_sign.py"] == BLANKED_FOR_AGENTS
    visible = without_credential_files(cleaned)
    assert visible.keys() == files.keys() and not shows_the_key(visible)
    assert not LeakDetector(cleaned, cleaned).is_safe(f"sign({BODY[1]!r})")


def test_a_test_that_has_the_sources_key_gets_the_same_blank():
    cleaned = remove_credentials(tree(dict.fromkeys(["pkg/keys.py", "tests/test_keys.py"], IN_PYTHON[1]))).tree
    assert cleaned["pkg/keys.py"] == cleaned["tests/test_keys.py"]


def test_a_key_among_a_recipes_test_files_stays_for_grading():
    assert shows_the_key(remove_credentials(tree({"pkg/keys.py": IN_PYTHON[0]}), ["pkg/keys.py"]).tree)


@pytest.mark.parametrize(
    "between",
    [
        "\\n%s\\n",
        '"\nEncryptedPrivateKeyFooter = "',
        '"\n\ndef parse(text):\n    return Pkcs8PrivateKeyInfo(text)\nF = "',
    ],
)
def test_code_that_only_names_the_markers_is_left_alone(between):
    files = tree({"pkg/pem.py": f'HEADER = "{LINES[0]}{between}{LINES[-1]}"\n'})
    assert remove_credentials(files) == (files, {})
