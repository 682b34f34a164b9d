"""Finds the credentials that are committed to a repository, to keep them from agents, exports and the store."""

import hashlib
import re
import string
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cachetools import LRUCache, cached

from swe_flywheel.environments.files.pytest_config import configured_options
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.paths import CONFIG_FILES, is_login_file, is_test, is_test_among
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.data_roles import MentionedPaths
from swe_flywheel.environments.roles.import_graph import ImportGraph
from swe_flywheel.environments.roles.import_paths import import_roots
from swe_flywheel.environments.roles.path_kinds import is_program
from swe_flywheel.environments.roles.private_keys import blank_keys, key_lines
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File

_CREDENTIAL_NAME = re.compile(
    r"\.env([._-].*)?|\.(pgpass|htpasswd|s3cfg|boto|dockercfg|my\.cnf|vault[_-]?pass.*)|_netrc|kubeconfig"
    r"|(.*[._-])?id_(rsa|dsa|ecdsa|ed25519)([_-]\w+)?"
    r"|.*\.(p12|pfx|jks|keystore|ppk|kdbx|keytab|tfvars|tfstate(\.backup)?)",
    re.I,
)
_CREDENTIAL_PATH = re.compile(
    r"((\.\w+|config|deploy)/)?\.?(credentials|secrets?)(\.(json|ya?ml|toml|ini|cfg|csv|txt))?", re.I
)
_SUGGESTIVE_PATH = re.compile(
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
"""A token of a well-known service. The groups are its fixed prefix and its secret part."""
_TOKEN_MARKERS = (
    b"AKIA ghp_ gho_ ghu_ ghs_ ghr_ _pat_ glpat- xox k_live_ sk-ant- sk-proj- pypi-AgE AIza hf_ npm_".split()
)
"""A file without any of these holds no such token, which is much quicker to check."""
_SECRET_SETTING = re.compile(
    rb"""(?i)(?:secret|token|passw|pwd|_key|apikey)\w{0,40}['"]? *[=:] *['"]?([^\s'",$<{][^\s'",]{5,})"""
    rb"|://[^\s:/@]{1,64}:([^\s:/@$<{]{4,200})@|\A\s*([^\s=]{8,}=*)\s*\Z"
)
"""A setting that is named like a secret, a password in a URL, or a file of one word."""
_RANDOM_SETTING = re.compile(
    rb"""(?i)((?:secret|passw)\w{0,40}['"]? *[=:] *['"]?)(?=[\w+/-]{0,200}\d)([\w+/-]{12,200})(?=[='"\s]|\Z)"""
)
"""A secret or password whose value looks generated. The groups are all before the value, and the value."""
_DEPLOYMENT_FILE = re.compile(r".*\.(sh|ya?ml|tf|properties)|(.*/)?Dockerfile")
_NPM_SETTINGS = ".npmrc"
_NPM_REGISTRY = re.compile(
    rb"""(?m)^[ \t]*((?:@[\w.-]+:)?registry)[ \t]*=[ \t]*["']?(\w+://)(?:[^\s/]*@)?([^\s/"'?]+)"""
)
"""The groups are the setting, and its URL's scheme and host. The rest of a URL may hold a login or a token."""
_MIN_SECRET_LENGTH = 10
_ALPHABETS = (string.digits.encode(), string.ascii_uppercase.encode(), string.ascii_lowercase.encode())

# What became of a credential. These texts are stored, and shown to users.
DROPPED = "left out"
GRADING_ONLY = "kept for grading only, since the tests need it"
REGISTRIES_ONLY = "left out, except for the hosts of its registries"
MASKED = "a token or password in it is masked"
BLANKED = "a private key in it is blanked; if a lost test needs the key, name the file in recipe.test_files"
BLANKED_FOR_AGENTS = "a private key in it is blanked for agents, and kept for grading"


class CleanedTree(NamedTuple):
    """A tree from which credentials were removed."""

    tree: Tree
    credentials: dict[str, str]
    """What became of each file that held one, by path."""


def is_credential(path: str, file: File) -> bool:
    """Tell from its name and content whether a file holds keys or passwords.

    Code is never a credential, unless it is a script that only sets variables.
    """
    name = path.rpartition("/")[2]
    is_code = is_program(path, file) and not re.fullmatch(r"\.envrc|\.?(env|secrets).*\.sh", name)
    if file.mode == SYMLINK or is_code or name in CONFIG_FILES:
        return is_login_file(path)
    if not name.endswith((".md", ".rst", "PKG-INFO")) and _holds_private_key(file.data):
        return True
    if is_login_file(path) or _TOOL_LOGIN.search(path):
        return True
    if _EXAMPLE.search(name):
        return False
    if _CREDENTIAL_NAME.fullmatch(name) or _CREDENTIAL_PATH.fullmatch(path):
        return True
    return bool(_SUGGESTIVE_PATH.search(path) and _SETTINGS_FILE.fullmatch(name) and _SECRET_SETTING.search(file.data))


def credentials_in(tree: Tree) -> list[str]:
    """Return the paths of the tree's credentials."""
    return [path for path, file in tree.items() if is_credential(path, file)]


def without_credential_files(tree: Tree) -> Tree:
    """Return the tree without any of its credentials, even those that its tests need, and with all keys blanked."""
    kept = {path: file for path, file in tree.items() if not is_credential(path, file)}
    return kept | {path: file._replace(data=blank_keys(file.data)) for path, file in kept.items() if key_lines(file)}


def remove_credentials(tree: Tree, test_files: Sequence[str] = ()) -> CleanedTree:
    """Remove the credentials that the tests don't need, and mask the secrets in the other files.

    `test_files` are a recipe's patterns for test files. Cleaning a tree a second time changes nothing.
    """
    dropped = unneeded_credentials(tree, test_files)
    kept = mask_secrets({path: file for path, file in tree.items() if path not in dropped}, test_files)
    # Where several of these apply to a file, the last one is reported.
    fates = {path: MASKED for path, file in kept.items() if file != tree[path]}
    fates |= {path: BLANKED for path in fates if key_lines(tree[path])}
    fates |= {path: BLANKED_FOR_AGENTS for path, file in kept.items() if key_lines(file)}
    fates |= {path: DROPPED if path in dropped else GRADING_ONLY for path in credentials_in(tree)}
    if _NPM_SETTINGS in dropped and (registries := _registry_lines(content(tree, _NPM_SETTINGS))):
        return CleanedTree({**kept, _NPM_SETTINGS: File(registries)}, fates | {_NPM_SETTINGS: REGISTRIES_ONLY})
    return CleanedTree(kept, fates)


def unneeded_credentials(tree: Tree, test_files: Sequence[str] = ()) -> set[str]:
    """Return the paths of the credentials that the tests don't need. They need all that lie among them."""
    credentials = [path for path in credentials_in(tree) if not is_test_among(path, test_files)]
    return set(credentials).difference(_needed_by_tests(tree, credentials, test_files)) if credentials else set()


def mask_secrets(tree: Tree, test_files: Sequence[str] = ()) -> Tree:
    """Replace tokens and generated passwords by dummies, and blank the private keys that are written in code or docs.

    Grading takes tests and credentials from the verifier, so a key in one can stay and be hidden from agents alone. It
    is blanked there too if the source has the same key, so that a test that compares the two still passes.
    """
    keys = {path: lines for path, file in tree.items() if (lines := key_lines(file))}
    owned = {path for path in keys if is_test_among(path, test_files) or is_credential(path, tree[path])}
    in_source = {line for path in keys.keys() - owned if is_program(path, tree[path]) for line in keys[path]}
    masked = {path: file._replace(data=_mask(path, file.data)) for path, file in tree.items()}
    for path in keys:
        data = blank_keys(masked[path].data, only=in_source if path in owned else None)
        masked[path] = masked[path]._replace(data=data)
    return masked


def mask_text(text: str) -> str:
    """Replace the tokens in a text, such as a statement, by dummies, and blank its private keys."""
    return mask_secrets({"text": File(text.encode(errors="replace"))})["text"].data.decode()


def secret_values(tree: Tree) -> set[str]:
    """Return the passwords and keys in a tree's credentials and tests, which no statement may show."""
    values = {line for file in tree.values() for line in key_lines(file)}
    for path in credentials_in(tree):
        data = content(tree, path)
        values.update(value for groups in _SECRET_SETTING.findall(data) for value in groups)
        values.update(re.findall(rb"^[A-Za-z0-9+/]{40,}", data, re.M))
    return {value.decode(errors="replace") for value in values if len(value) >= _MIN_SECRET_LENGTH}


def _needed_by_tests(tree: Tree, credentials: Sequence[str], test_files: Sequence[str]) -> Iterator[str]:
    """Yield the credentials that the tests, their settings or their imports name."""
    tests = [path for path, file in tree.items() if is_program(path, file) and is_test_among(path, test_files)]
    test_mentions = MentionedPaths(tree, tests, unquoted=True)
    code_mentions = MentionedPaths(tree, ImportGraph(tree, import_roots(tree)).reached_from(tests))
    words_in_settings = set(re.findall(r"[\w.-]+", " ".join(map(str, configured_options(tree).values()))))
    loads_dotenv = any(re.search(rb"load_dotenv\(\)|dotenv/config", content(tree, path)) for path in tests)
    mentions_dotenv = test_mentions.has_name_starting(".env") or code_mentions.has_name_starting(".env")
    for path in credentials:
        folder, _, name = path.rpartition("/")
        is_named = test_mentions.names_file(path) or name in words_in_settings
        is_loaded = (name == ".env" and loads_dotenv) or (name.startswith(".env.test") and mentions_dotenv)
        # Code may put a data file's name together, and tests may list a folder of cases.
        is_data = f"{folder}/__init__.py" in tree or test_mentions.names_file(folder or "/")
        # A person's own logins are often read by the code if they are there, and seldom needed.
        is_read = (is_data or code_mentions.names_file(path)) and not is_login_file(path)
        if is_named or is_loaded or is_read:
            yield path


def _registry_lines(settings: bytes) -> bytes:
    """Reduce npm's settings to the host of each registry. Without them, a build would take private names for public."""
    return b"".join(b"%b=%b%b/\n" % parts for parts in _NPM_REGISTRY.findall(settings))


def _holds_private_key(data: bytes) -> bool:
    return b"PRIVATE KEY" in data and bool(_PRIVATE_KEY.search(data))


def _mask(path: str, data: bytes) -> bytes:
    """Replace the tokens in a text file, and the generated passwords in a deployment file, by dummies."""
    if _DEPLOYMENT_FILE.fullmatch(path) and not (is_test(path) or is_credential(path, File(data))):
        data = _RANDOM_SETTING.sub(_dummy_for, data)
    if b"\0" not in data and _has_token_marker(data):
        data = _TOKEN.sub(_dummy_for, data)
    return data


@cached(LRUCache(maxsize=1 << 15), key=digest, lock=threading.Lock())
def _has_token_marker(data: bytes) -> bool:
    """Tell whether the text may hold a token. The answer is remembered, since commits have most files in common."""
    return any(marker in data for marker in _TOKEN_MARKERS)


def _dummy_for(match: re.Match[bytes]) -> bytes:
    """Return a dummy of the same shape. Equal tokens get equal dummies, so a test that compares two still passes.

    A dummy's second half follows from its first, by which it is known and left alone.
    """
    prefix, secret = match[1], match[2]
    head, tail = secret[: len(secret) // 2], secret[len(secret) // 2 :]
    if tail != _scramble(tail, seed=prefix + head):
        head = _scramble(head, seed=match[0])
    return prefix + head + _scramble(tail, seed=prefix + head)


def _scramble(shape: bytes, seed: bytes) -> bytes:
    """Replace each digit and letter by one of its kind, which is drawn from the seed."""
    scrambled = bytearray()
    for byte, draw in zip(shape, hashlib.shake_128(seed).digest(len(shape)), strict=True):
        alphabet = next((letters for letters in _ALPHABETS if byte in letters), bytes([byte]))
        scrambled.append(alphabet[draw % len(alphabet)])
    return bytes(scrambled)
