"""Decides what each file of a project is: source, test, test data, documentation or a credential.

Start at `recipe_roles`, whose `Roles` gives the final answer for one environment. It builds on three kinds of evidence:
names (`path_kinds`, on top of `guest.rules.paths`), imports (`code_roles`), and what the tests read (`data_roles`).
`pytest_discovery` finds the test modules, `import_paths` the importable ones, and `credentials` the secrets.
"""
