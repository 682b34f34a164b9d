"""Settings, the store, sandboxes and servers. Imports no other layer."""
