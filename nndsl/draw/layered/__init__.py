"""The views that are layered graph drawings, of cards and connectors: `layers` and `unrolled`."""
