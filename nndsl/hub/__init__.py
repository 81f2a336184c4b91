"""Pretrained models from the Hugging Face hub, or from a folder of the same layout. `importing.py` is the driver."""
