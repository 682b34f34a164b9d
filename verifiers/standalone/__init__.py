"""Grading inside an exported image. It runs the host's own `Grader`, so every rule has one home.

Start at `main`. It makes a temporary home from the image's files and from the archive of `checks`, turns the
`submission` into a patch, and grades that in the container's own `sandbox`. It runs as root, on an interpreter that
the image has for this purpose alone.
"""
