"""The tensor program: primitives, verifier, printer, interpreter and gradient."""
