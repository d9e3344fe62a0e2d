"""A cheap potential for one formula, fitted to a real one while a search runs, and basin hopping on it.

Numba renews a function's stored code only when its own file changes. So after editing one of these modules,
delete the `__pycache__` beside them.
"""
