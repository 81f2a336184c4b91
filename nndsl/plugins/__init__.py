"""What other programs load: documentation builders, IPython and Pygments."""
