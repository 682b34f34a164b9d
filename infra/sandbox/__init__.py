"""Two sandboxes, `native` and `docker`, behind one protocol."""
