"""The suites that judge a model by more than its solve rate."""
