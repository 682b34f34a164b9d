"""Keeping a repository's committed credentials from agents, exports and the store. Pure."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.guest.rules.paths import CONFIG_FILES, is_login_file, is_test_among
from swe_flywheel.environments.roles import path_kinds as layout
from swe_flywheel.environments.roles.data_roles import MentionedPaths
from swe_flywheel.environments.roles.import_graph import ImportGraph
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File

_NAME = re.compile(
    r"\.env([._-].*)?|\.(pgpass|htpasswd|s3cfg|boto|dockercfg|my\.cnf|vault[_-]?pass.*)|_netrc|kubeconfig"
    r"|(.*[._-])?id_(rsa|dsa|ecdsa|ed25519)([_-]\w+)?"
    r"|.*\.(p12|pfx|jks|keystore|ppk|kdbx|keytab|tfvars|tfstate(\.backup)?)",
    re.I,
)
_USUAL_PLACE = re.compile(
    r"((\.\w+|config|deploy)/)?\.?(credentials|secrets?)(\.(json|ya?ml|toml|ini|cfg|csv|txt))?", re.I
)
_HINT = re.compile(
    r"(^|[/._-])(secrets?|credentials?|passw(or)?ds?|api[_-]?keys?|(flask)?env(s|rc)?)([/._-]|$)|(^|/)\.?token(\.\w+)?$|\.key$",
    re.I,
)
"""A word of a path that suggests a credential. The content has to bear it out."""
_SETTINGS_FILE = re.compile(
    r"\.?[^.]+|.*\.(json|ya?ml|toml|ini|cfg|co?nf|txt|csv|key|env|sh|properties|test|prod\w*|dev\w*|stag\w*|local)",
    re.I,
)
_TOOL_LOGIN = re.compile(r"(^|/)(\.docker/config\.json|\.kube/config|\.ssh/(?!.*\.pub$|config$|known_hosts$).*)$")
_EXAMPLE = re.compile(r"[._-](example|sample|template|tmpl|tpl|dist)\b|^(example|sample)\b", re.I)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----[^\0]{0,200}?[A-Za-z0-9+/]{16}")
_TOKEN = re.compile(
    rb"(?<![\w+/-])(AKIA(?![A-Z0-9]{9}EXAMPLE)|gh[pousr]_|github_pat_|glpat-|xox[abps]-|[sr]k_live_|sk-(?:ant|proj)-|pypi-AgE|AIza"
    rb"|(?:hf|npm)_(?=[A-Za-z0-9]{34}))(?=[\w-]*[A-Z0-9])([\w-]{16,})"
)
_TOKEN_STARTS = (
    b"AKIA ghp_ gho_ ghu_ ghs_ ghr_ _pat_ glpat- xox k_live_ sk-ant- sk-proj- pypi-AgE AIza hf_ npm_".split()
)
_SECRET_SETTING = re.compile(
    rb"""(?i)(?:secret|token|passw|pwd|_key|apikey)\w{0,40}['"]? *[=:] *['"]?([^\s'",$<{][^\s'",]{5,})"""
    rb"|://[^\s:/@]{1,64}:([^\s:/@$<{]{4,200})@|\A\s*([^\s=]{8,}=*)\s*\Z"
)
"""A setting with a telling name, a password in a URL, or a file of one word."""
_RANDOM_SETTING = re.compile(
    rb"""(?i)((?:secret|passw)\w{0,40}['"]? *[=:] *['"]?)(?=[\w+/-]{0,200}\d)([\w+/-]{12,200})(?=[='"\s]|\Z)"""
)
_DEPLOYMENT = re.compile(r".*\.(sh|ya?ml|tf|properties)|(.*/)?Dockerfile")
_SHORTEST_SECRET = 10

DROPPED = "left out"
GRADING_ONLY = "kept for grading only, since the tests need it"
MASKED = "a token or password in it is masked"
IN_CODE = "a private key is written in this code, and agents see it"


class Cleaned(NamedTuple):
    tree: Tree
    credentials: dict[str, str]
    """By path, what became of each."""


def is_credential(path: str, file: File) -> bool:
    """A file of keys or passwords, by its name and what it holds. Code is never one, unless it only sets variables."""
    name = path.rpartition("/")[2]
    is_code = layout.is_program(path, file) and not re.fullmatch(r"\.envrc|\.?(env|secrets).*\.sh", name)
    if file.mode == SYMLINK or is_code or name in CONFIG_FILES:
        return is_login_file(path)
    if not name.endswith((".md", ".rst", "PKG-INFO")) and _holds_a_key(file.data):
        return True
    if is_login_file(path) or _TOOL_LOGIN.search(path):
        return True
    is_likely = _HINT.search(path) and _SETTINGS_FILE.fullmatch(name) and _SECRET_SETTING.search(file.data)
    return bool(is_likely or _NAME.fullmatch(name) or _USUAL_PLACE.fullmatch(path)) and not _EXAMPLE.search(name)


def credentials_in(tree: Tree) -> list[str]:
    return [path for path, file in tree.items() if is_credential(path, file)]


def without_credential_files(tree: Tree) -> Tree:
    return {path: file for path, file in tree.items() if not is_credential(path, file)}


def cleaned(tree: Tree, test_files: Sequence[str] = ()) -> Cleaned:
    """The tree without the credentials that its tests don't need, and with dummies for the tokens in other files."""
    found = credentials_in(tree)
    needed = set(_needed(tree, found, test_files)) if found else set()
    fates = {path: GRADING_ONLY if path in needed else DROPPED for path in found}
    kept = {
        path: file._replace(data=_masked(path, file.data)) for path, file in tree.items() if fates.get(path) != DROPPED
    }
    fates = {path: MASKED for path, file in kept.items() if file != tree[path]} | fates
    return Cleaned(kept, {path: IN_CODE for path, file in kept.items() if _holds_a_key(file.data)} | fates)


def secret_values(tree: Tree) -> set[str]:
    """The passwords and keys in a tree's credentials, which no statement may show."""
    found = set[bytes]()
    for data in (content(tree, path) for path in credentials_in(tree)):
        found.update(filter(None, (value for pair in _SECRET_SETTING.findall(data) for value in pair)))
        found.update(re.findall(rb"^[A-Za-z0-9+/]{40,}", data, re.M))
    return {value.decode(errors="replace") for value in found if len(value) >= _SHORTEST_SECRET}


def _needed(tree: Tree, credentials: Sequence[str], test_files: Sequence[str]) -> Iterator[str]:
    """Those among the tests, and those that the tests, their settings or the code that they import name."""
    programs = [path for path, file in tree.items() if layout.is_program(path, file)]
    tests = [path for path in programs if is_test_among(path, test_files)]
    by_tests = MentionedPaths(tree, tests, unquoted=True)
    by_code = MentionedPaths(tree, ImportGraph(tree, layout.import_roots(tree)).reached_from(tests))
    settings = set(re.findall(r"[\w.-]+", " ".join(map(str, layout.runner_settings(tree)))))
    loads_dotenv = any(re.search(rb"load_dotenv\(\)|dotenv/config", content(tree, path)) for path in tests)
    for path in credentials:
        name = path.rpartition("/")[2]
        is_named = by_tests.has_file(path) or name in settings or (name == ".env" and loads_dotenv)
        # A person's own logins are often read by the code if they are there, and seldom needed.
        is_read = by_code.has_file(path) and not is_login_file(path)
        is_put_together = name.startswith(".env.test") and (by_tests.has_start(".env") or by_code.has_start(".env"))
        folder = path.rpartition("/")[0]
        # Code may put a data file's name together, and tests may list a folder of cases.
        is_data = f"{folder}/__init__.py" in tree or by_tests.has_file(folder or "/")
        is_read = is_read or (is_data and not is_login_file(path))
        if is_named or is_read or is_put_together or is_test_among(path, test_files):
            yield path


def _holds_a_key(data: bytes) -> bool:
    return b"PRIVATE KEY" in data and bool(_PRIVATE_KEY.search(data))


def _masked(path: str, data: bytes) -> bytes:
    """Equal tokens get equal dummies of the same shape, so a test that compares two still passes."""

    def dummy(token: re.Match[bytes]) -> bytes:
        draws = hashlib.shake_128(token[0]).digest(len(token[2]))
        alphabets = b"0123456789", b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"abcdefghijklmnopqrstuvwxyz"
        kinds = (next((letters for letters in alphabets if byte in letters), bytes([byte])) for byte in token[2])
        return token[1] + bytes(letters[draw % len(letters)] for letters, draw in zip(kinds, draws, strict=True))

    if _DEPLOYMENT.fullmatch(path) and not (layout.is_test(path) or is_credential(path, File(data))):
        data = _RANDOM_SETTING.sub(dummy, data)
    return _TOKEN.sub(dummy, data) if b"\0" not in data and any(start in data for start in _TOKEN_STARTS) else data
