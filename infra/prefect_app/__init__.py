"""What runs in the process of a home's Prefect server: Prefect's own application, tuned to start cheaply.

Start at `factory.py`. `prefect_server.py` starts and stops that process.
"""

DATABASE = "prefect.db"
"""In the server's working folder."""
