"""The lines that a script needs before it can use Django, which its test runner would otherwise configure."""

import re

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content

CLASS_WITHOUT_DATABASE = "SimpleTestCase"
_IMPORTS_MODELS = re.compile(rb"(?m)^from \.+models\b")
_SETTINGS_MODULE = re.compile(rb"""DJANGO_SETTINGS_MODULE['"]?\]? *[,=:] *['"]?([a-z_][\w.]*)""")
_NAMING_FILES = ("manage.py", "pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")
_PROJECT = """\
import os, django
os.environ['DJANGO_SETTINGS_MODULE'] = {module!r}
django.setup()"""
_TEST_DATABASE = """\
from django.test.utils import setup_databases, setup_test_environment
setup_test_environment()
setup_databases(verbosity=0, interactive=False)"""
_BARE = """\
import django
from django.conf import settings
settings.configure()
django.setup()"""
_WITH_MODELS = """\
import sys, django
from django.conf import settings
from django.core.management import call_command
sys.path.insert(0, {folder!r})
settings.configure(INSTALLED_APPS={apps!r}, USE_TZ=False)
settings.DATABASES = {{'default': {{'ENGINE': 'django.db.backends.sqlite3', 'NAME': ':memory:'}}}}
django.setup()
call_command('migrate', run_syncdb=True, verbosity=0)"""
_COMMON_APPS = ("contenttypes", "auth", "sites", "sessions")


def holds_models(path: str) -> bool:
    """Tell whether a file holds an application's models, which have to be imported from it and cannot be copied."""
    return path.endswith("/models.py") or "/models/" in path


def uses_django(tree: Tree, test_path: str) -> bool:
    """Tell whether a test file imports Django."""
    return bool(re.search(rb"(?m)^(from|import) django\b", content(tree, test_path)))


def application_folder(tree: Tree, test_path: str) -> tuple[str, str]:
    """Return the import root and the name of the nearest application with models above a test, or two empty texts."""
    folders = test_path.split("/")[:-1]
    for depth in range(len(folders), 0, -1):
        folder = "/".join(folders[:depth])
        if f"{folder}/models.py" in tree or f"{folder}/models/__init__.py" in tree:
            return "/".join(folders[: depth - 1]), folders[depth - 1]
    return "", ""


def preamble(tree: Tree, test_path: str, with_database: bool) -> str:
    """Set Django up with the project's settings, or else with just what a test's own application needs."""
    if named := _SETTINGS_MODULE.search(b"\n".join(content(tree, path) for path in _NAMING_FILES)):
        project = _PROJECT.format(module=named[1].decode())
        return f"{project}\n{_TEST_DATABASE}" if with_database else project
    root, application = application_folder(tree, test_path)
    test_code = content(tree, test_path)
    if not application or not (with_database or _IMPORTS_MODELS.search(test_code)):
        return _BARE
    code = test_code + content(tree, f"{root}/{application}/models.py")
    used = {name for name in _COMMON_APPS if f"django.contrib.{name}".encode() in code}
    if "auth" in used:
        used.add("contenttypes")
    apps = [*(f"django.contrib.{name}" for name in _COMMON_APPS if name in used), application]
    return _WITH_MODELS.format(folder=root or ".", apps=apps)
