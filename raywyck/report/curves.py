"""A training's loss and accuracy curves."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter


def training_curves(history: Sequence[Mapping[str, float]]) -> bytes:
    """As PNG. Accuracies are known only at the epochs that had a checkpoint."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    losses, accuracies = figure.subplots(1, 2)
    for name in (name for name in history[-1] if name != "epoch"):
        axes, marker = (accuracies, ".") if name.endswith("_accuracy") else (losses, "")
        points = zip(*((epoch["epoch"], epoch[name]) for epoch in history if name in epoch), strict=True)
        axes.plot(*points, marker=marker, label=name.removesuffix("_accuracy").replace("_", " "))
    losses.set(title="Losses on the training split", xlabel="Epoch", yscale="log")
    accuracies.set(title="Accuracy on the validation split", xlabel="Epoch", ylim=(0, 1.02))
    accuracies.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (losses, accuracies):
        axes.legend(frameon=False)
        axes.grid(alpha=0.3)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
    return picture.getvalue()
