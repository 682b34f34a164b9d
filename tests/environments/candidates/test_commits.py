from swe_flywheel.environments.candidates.commits import changelog_entry
from swe_flywheel.infra.sandbox.protocol import File


def test_a_reworded_line_of_the_changelog_is_no_part_of_the_entry():
    old = b"Version 2.0 introduces a `Pool` class and a `size` parameter.\n* Bodies are compact.\n"
    new = b"This release introduces a `Pool` class and a `size` parameter.\n* Bodies are compact.\n* Import lazily.\n"
    assert changelog_entry({"NEWS": File(old)}, {"NEWS": File(new)}, ["NEWS"]) == ["* Import lazily."]


def test_a_line_like_one_that_stays_is_part_of_the_entry():
    old = b"* `parse` accepts a path.\n"
    new = old + b"* `dump` accepts a path.\n"
    assert changelog_entry({"NEWS": File(old)}, {"NEWS": File(new)}, ["NEWS"]) == ["* `dump` accepts a path."]
