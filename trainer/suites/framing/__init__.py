"""Whether the framing of a request changes code security."""
