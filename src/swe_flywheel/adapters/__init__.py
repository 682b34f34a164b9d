"""Other tools' environment classes, each over the workspaces of `flywheel grader`. Start at `client`.

They run in those tools' own virtual environments, so they need only `requests` and the tool itself.
"""
