"""Making the next verifier version."""
