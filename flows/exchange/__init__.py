"""Moves tasks and rollouts between a home and the formats of other tools.

Start at `exporting` or `importing`. `writers/` has a module for each format that can be written, and `readers/` has
those that can be read. `images` builds the Docker images that exported tasks name.
"""
