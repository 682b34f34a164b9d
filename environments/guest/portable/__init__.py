"""The verifier of an exported task, which runs as root in the task's image, and the rules that it shares with ours."""
