"""The stages, the run folder and the Ray runtime: the only package that imports Ray."""

import os

# Ray reads this as it is imported. Without it, a local Ray looks up a route to a public address, and then
# listens on the interface that it found.
if not os.environ.get("RAY_ADDRESS"):
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
