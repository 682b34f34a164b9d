"""Sandboxes that run untrusted code: two back ends, `native` and `docker`. Start at `protocol.py`."""
