"""What differs between test runners. A `TestRunner` protocol belongs here."""
