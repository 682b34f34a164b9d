"""The test runners: how each is detected and installed, how it is started, and how its results are read.

Start at `protocol.py`. To add a runner, write one module and list it in `registry.py`.
"""
