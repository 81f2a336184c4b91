"""Pretrained models beside the runtimes that are made for them: speed, waiting, memory and accuracy."""
