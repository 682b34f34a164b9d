"""What a flow runs inside: the Prefect server, the Dask cluster, cancellation, budgets and events.

Start at `launch.py`. Prefect reads its settings when it is imported, so `launch.py`, `server.py`, `budgets.py` and
`prefect_internals.py` import it only inside functions. Import the other modules only after `prepare_prefect`.
"""
