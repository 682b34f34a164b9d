"""Sources, builds, raw test outcomes, candidate tasks, statements, splits and the quality gate."""
