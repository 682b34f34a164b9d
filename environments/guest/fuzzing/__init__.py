"""Coverage-guided input generation for the oracle."""
