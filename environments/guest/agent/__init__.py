"""The programs that serve or run what a model wrote: `preparation` and `security`."""
