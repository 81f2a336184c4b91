"""Tree to graph: layers, connections, shapes and weights, all checked."""
