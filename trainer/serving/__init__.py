"""What makes rollouts cheaper: scheduling, speculation and low precision."""
