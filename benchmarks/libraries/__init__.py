"""One adapter for each library. Its `prepare(workload, threads, folder)` gives a `Runner`."""
