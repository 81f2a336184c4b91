"""The `cell` view: terms become a circuit of gates, which is placed and routed on a grid, and then drawn."""
