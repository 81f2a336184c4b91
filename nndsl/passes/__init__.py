"""Program to program: the rewrites between lowering and scheduling. `pipeline.py` lists them in order."""
