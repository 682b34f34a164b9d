"""What an observed test calls to report what it computed. The host's side is `environments/observing`."""
