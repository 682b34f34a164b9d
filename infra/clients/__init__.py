"""Clients of outside services: model endpoints and the package index. Start at `chat.py` or `package_index.py`."""
