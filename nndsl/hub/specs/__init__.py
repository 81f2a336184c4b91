"""The specs of the pretrained families. `nndsl.load` finds them by name, as it does those of the zoo."""

from importlib.resources import files
from pathlib import Path


def family_specs() -> dict[str, Path]:
    paths = sorted(Path(str(files(__name__))).glob("*.zoo"))
    return {path.stem: path for path in paths if path.stem != "layers"}  # which the others import
