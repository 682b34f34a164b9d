"""The HTTP reward service: `api/rewards/` for trainers in other processes or on other machines.

Start at `server.py`. A request passes `guard.py`, reaches a route in `routes.py`, and waits in `backlog.py`.
"""
