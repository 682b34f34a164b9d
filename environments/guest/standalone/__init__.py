"""The verifier inside an exported image."""
