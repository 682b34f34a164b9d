"""Reads what a Python project depends on, and decides what is safe to install for it.

Start at `declared`, which reads the project's lists of requirements. `package_names` and `indexes` decide which names
may be asked of a package index, `missing_modules` finds what the tests import without declaring it, with the help of
`known_packages`, and `python_version` chooses an interpreter.
"""
