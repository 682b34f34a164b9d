"""A task's trees, and the checkout that an agent works in."""

from pathlib import Path

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.files.deltas import apply_delta
from swe_flywheel.environments.files.git import init_repository
from swe_flywheel.environments.files.trees import Tree, load_tree, write_tree
from swe_flywheel.environments.records import Candidate, Environment
from swe_flywheel.environments.roles.credentials import without_credential_files
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home


def gold_tree(home: Home, task: Candidate) -> Tree:
    """Load the tree with the fix and the hidden tests."""
    return load_tree(home.blobs, task.snapshot)


def starting_tree(home: Home, task: Candidate) -> Tree:
    """Load the tree that patches are applied to."""
    return apply_delta(gold_tree(home, task), home.blobs.get_json(task.delta))


def visible_tree(home: Home, task: Candidate) -> Tree:
    """Load the starting tree as an agent gets it: without credentials."""
    return without_credential_files(starting_tree(home, task))


def check_out(home: Home, task: Candidate, environment: Environment, folder: Path) -> int:
    """Write the agent's tree, with a history of one commit, and count its files."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder; name a new one")
    tree = with_products(home, environment, visible_tree(home, task))
    try:
        write_tree(tree, folder)
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    init_repository(tree, folder)
    return len(tree)
