"""Making candidate tasks."""
