"""Turns the stages' results into tables and charts, which the terminal, Prefect's UI and the report share.

Start at `stage_tables.py`. Only `artifacts.py` imports Prefect.
"""
