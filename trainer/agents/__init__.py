"""Agents and the episode loop."""
