"""Differential testing of a patch against gold."""
