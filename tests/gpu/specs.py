"""The shipped specs, as the tests of `cuda` use them."""

SAMPLE = [
    *("adversarial", "echo_state", "hopfield", "kohonen", "markov_chain", "perceptron", "rbf", "rbm"),
    *("stacked_autoencoder", "capsule", "deconvolutional", "denoising_autoencoder", "fully_convolutional"),
    *("liquid_state", "lstm", "recursive", "transformer"),
]
"""Between them they have each learning rule, and each kind of primitive that any shipped spec has."""


def sized(network, size):
    """Shapes for the layers that would take theirs from data."""
    graph = network.spec.graph
    return {x.name: [size] for x in (*graph.inputs, *graph.outputs) if x.shape is None and not x.target}
