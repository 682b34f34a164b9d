"""The append-only store of records, and the content-addressed blobs. Start at `records.py`."""
