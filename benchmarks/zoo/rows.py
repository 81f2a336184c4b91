"""The table's rows, in its order. Each is a function that has the name of its spec."""

from benchmarks.zoo import (
    autoencoders,
    convolutional,
    distributions,
    energy,
    feed_forward,
    recurrent,
    reservoirs,
    structured,
)

ROWS = {
    row.__name__: row
    for row in (
        feed_forward.perceptron,
        feed_forward.feed_forward,
        feed_forward.deep_feed_forward,
        feed_forward.rbf,
        energy.hopfield,
        distributions.markov_chain,
        energy.boltzmann,
        energy.rbm,
        autoencoders.autoencoder,
        autoencoders.sparse_autoencoder,
        autoencoders.variational_autoencoder,
        autoencoders.denoising_autoencoder,
        autoencoders.stacked_autoencoder,
        energy.deep_belief,
        convolutional.lenet,
        convolutional.deep_convolutional,
        convolutional.fully_convolutional,
        convolutional.deconvolutional,
        recurrent.rnn,
        recurrent.lstm,
        recurrent.gru,
        recurrent.char_lstm,
        recurrent.bidirectional,
        feed_forward.extreme_learning,
        reservoirs.echo_state,
        reservoirs.liquid_state,
        structured.transformer,
        structured.recursive,
        feed_forward.residual,
        feed_forward.reversible,
        feed_forward.bayesian,
        convolutional.inverse_graphics,
        distributions.adversarial,
        distributions.kohonen,
        feed_forward.support_vector,
    )
}
