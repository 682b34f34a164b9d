"""Stored weights."""
