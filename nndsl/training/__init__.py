"""Trains a model: `fit`, its data loader, the training loop and the learning rules."""
