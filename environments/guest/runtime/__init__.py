"""Set-up that several programs share."""
