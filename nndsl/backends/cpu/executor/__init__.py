"""Runs jobs: the thread pool, and the choice of how many threads to use."""
