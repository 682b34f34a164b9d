"""The formats that an export can write, one module each.

Start at `formats`, which lists them. `protocol` says what a format provides.
"""
