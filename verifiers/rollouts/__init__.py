"""Stored attempts, with their grades and labels."""
