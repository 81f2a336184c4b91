def sized(network, size):
    """Shapes for the layers that would take theirs from data."""
    graph = network.spec.graph
    return {x.name: [size] for x in (*graph.inputs, *graph.outputs) if x.shape is None and not x.target}
