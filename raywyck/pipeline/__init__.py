"""The stages, the run folder and the Ray runtime: the only package that imports Ray."""
