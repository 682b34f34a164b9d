"""Reading what an agent did."""
