"""Thin Prefect flows: one per stage, and one for the loop."""
