"""Pure rules that the host, the sandbox and exported images share."""
