"""Networks that learn by copying their input."""

import numpy as np
from sklearn.decomposition import PCA

from benchmarks.zoo.figures import Figure
from benchmarks.zoo.judge import sample_figures
from benchmarks.zoo.measures import error_after_training, squared_error
from benchmarks.zoo.trial import Trial


def autoencoder(trial: Trial) -> list[Figure]:
    x, _, held, _ = trial.digits()
    pca = PCA(8, svd_solver="full").fit(x)
    least = squared_error(pca.inverse_transform(pca.transform(held)), held)
    figures = []
    for network, what in [("Autoencoder", "8x8 digits, linear: error over PCA's"), ("TiedAutoencoder", "tied")]:
        model = trial.compile("autoencoder", network, size=8, activation="linear")
        model.fit(x)
        figures.append(Figure(what, squared_error(model(held), held) / least, "at most", 1.02, ".3f"))
    return figures


def sparse_autoencoder(trial: Trial) -> list[Figure]:
    model = trial.compile("sparse_autoencoder", size=128, level=0.05)
    (x, _, held, _) = trial.digits()
    model.fit(x)
    activity = model(held, read="code")["code"].mean()
    left = squared_error(model(held), held) / squared_error(x.mean(0), held)
    return [
        Figure("64 pixels, 128 units: mean activity's distance from 0.05", abs(activity - 0.05), "below", 0.01, ".4f"),
        Figure("share of the variance that the copy loses", left, "below", 0.25, ".1%"),
    ]


def variational_autoencoder(trial: Trial) -> list[Figure]:
    """Each pixel is drawn as 0 or 1, since only then is the loss a bound on a likelihood."""
    model = trial.compile("variational_autoencoder")
    (x, _, held, _) = trial.mnist()
    model.fit(trial.training_random().random(x.shape, np.float32) < x)
    bound = -model.loss(trial.held_random().random(held.shape) < held)
    return [
        Figure("binary MNIST: bound, in nats", bound, "above", -108, ".1f"),
        *sample_figures(trial, "variational_autoencoder", model.sample(1000, seed=trial.seed)),
    ]


def denoising_autoencoder(trial: Trial) -> list[Figure]:
    x, _, held, _ = trial.mnist()
    noisy = trial.held_random().normal(held, 0.4)
    copies = []
    for deviation in (0.4, 0):
        model = trial.compile("denoising_autoencoder", deviation=deviation)
        model.fit(x)
        copies.append(model(noisy))
    trial.show("denoising_autoencoder", held, noisy, *copies)
    denoised, plain = (squared_error(copy, held) for copy in copies)
    return [Figure("noisy MNIST: squared error a pixel", denoised, "below", plain, ".4f", "trained without noise")]


def stacked_autoencoder(trial: Trial) -> list[Figure]:
    error = error_after_training(trial.compile("stacked_autoencoder"), trial.mnist())
    return [Figure("MNIST error", error, "at most", 0.018, ".2%")]
