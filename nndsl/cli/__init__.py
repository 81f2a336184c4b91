"""The command line: `arguments.py` parses it, and `main.py` runs one of the `commands/`."""
