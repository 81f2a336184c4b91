"""The `cell` view: terms to gates, gates to a grid, wires between them, and then shapes."""
