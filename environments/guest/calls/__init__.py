"""Running sealed checks and oracle inputs."""
