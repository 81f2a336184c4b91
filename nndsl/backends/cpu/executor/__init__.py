"""Runs jobs: the entry from Python, the thread pool, and the choice of how many threads to use."""
