"""Pictures: a view lays a graph out as a `Figure`, and a writer turns figures into a file. Start at `picture.py`."""
