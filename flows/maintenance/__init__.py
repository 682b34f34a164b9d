"""Looking after a home as a whole: what it holds, what can be freed, and which checkpoints had wrong rewards.

Each module serves one command or result field, and none needs Prefect. Start at `status.py`.
"""
