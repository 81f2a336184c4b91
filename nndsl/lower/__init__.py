"""Graph to tensor program."""
