"""A module for each command, with its `SUMMARY`, `EXAMPLES`, `add_arguments(parser)` and `execute(options)`.

One may also have `usage_error(options)`, which names options that do not go together. All of them are imported for
`--help` and at each press of the Tab key, so they import what is slow only inside their functions.
"""
