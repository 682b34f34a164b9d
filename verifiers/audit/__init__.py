"""Finding false positives and false negatives."""
