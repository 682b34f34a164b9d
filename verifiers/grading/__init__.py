"""One patch and one verifier in, a verdict out."""
