"""The stages as Prefect flows, the loop that chains them, and what they report.

Start at `commands.py`, which checks a command's input and runs its flow from `stages.py` or `loop.py`. `runtime/` is
what a flow runs inside, `summaries/` and `report/` show results, and `exchange/` converts to and from other tools.
"""
