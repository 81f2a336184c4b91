from pathlib import Path

QUICK = Path(__file__).with_suffix(".zoo")
"""A spec for tables that trains once."""
