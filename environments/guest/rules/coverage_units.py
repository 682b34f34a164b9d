"""The names of the units of a coverage map, which the sandbox writes and the host reads.

A function is `path:line`, a file that is read is `path`, and a folder that is listed is `folder/`.
"""

FIXTURE_PREFIX = "fixture "
"""Followed by its name, a fixture through which tests can affect each other."""
OPAQUE = "opaque"
"""Anything that the map cannot see into, such as a subprocess."""
