"""Turning a test into short scripts that need no test runner, to be tried as a statement's examples.

Start at `scripts`. It takes one case of a test from `parameters`, writes out what the test is given with `fixtures` and
`classes`, and cuts the result down to one assertion with `checks`. None of this has to be exact: a script is shown
only after it has been run, and has failed without the fix and worked with it.
"""
