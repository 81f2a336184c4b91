"""Checks real pretrained models against their own libraries."""
