"""Recording the calls that tests make."""
