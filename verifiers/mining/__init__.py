"""From candidates to admitted tasks."""
