"""What an observed test calls while it runs, to report what it computed. The host's side is `environments/observing`."""
