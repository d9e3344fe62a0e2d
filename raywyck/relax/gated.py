"""CHGNet's gated MLP, `silu(norm(core(x))) * sigmoid(norm(gate(x)))`, after its first linear layer."""

from collections.abc import Callable

import torch
from torch import Tensor

WIDTH = 64

Weights = dict[str, Tensor]


class GatedMLP:
    """The core and the gate lie side by side, as 128 columns.

    The caller applies `first_layer`, one (64, 128) block for each of the concatenated inputs, and
    `first_bias`, because it can do so before gathering those inputs.
    """

    def __init__(self, weights: Weights, name: str) -> None:
        def linear(index: int, kind: str) -> list[Tensor]:
            return [weights[f"{name}.mlp_{half}.layers.{index}.{kind}"] for half in ("core", "gate")]

        has_hidden_layer = f"{name}.mlp_core.layers.0.weight" in weights
        first = 0 if has_hidden_layer else 1
        self.first_layer = torch.cat(linear(first, "weight")).T.contiguous().split(WIDTH)
        self.first_bias = torch.cat(linear(first, "bias"))
        self._second = (
            list(zip(linear(3, "weight"), linear(3, "bias"), strict=True)) if has_hidden_layer else []
        )
        self._norms = [(weights[f"{name}.bn{i}.weight"], weights[f"{name}.bn{i}.bias"]) for i in (1, 2)]
        self._one = self.first_bias.new_ones(())

    def __call__(self, hidden: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The output (n, 64), and the map from its gradient to that of `hidden`, which is overwritten."""
        if self._second:
            hidden_slope = self._silu_in_place(hidden)
            pairs = zip(hidden.split(WIDTH, dim=1), self._second, strict=True)
            halves = [torch.addmm(bias, half, weight.T) for half, (weight, bias) in pairs]
        else:
            halves = [half.contiguous() for half in hidden.split(WIDTH, dim=1)]
        (core, *core_moments), (gate, *gate_moments) = (
            torch.native_layer_norm(half, (WIDTH,), *norm, 1e-5)
            for half, norm in zip(halves, self._norms, strict=True)
        )
        by_core = self._silu_in_place(core).mul_(gate.sigmoid_())
        output = core.mul_(gate)
        by_gate = torch.addcmul(output, output, gate, value=-1, out=gate)

        def backward(d_output: Tensor) -> Tensor:
            d_halves = [
                torch.ops.aten.native_layer_norm_backward(
                    slope.mul_(d_output), half, (WIDTH,), *moments, *norm, (True, False, False)
                )[0]
                for slope, half, moments, norm in zip(
                    (by_core, by_gate), halves, (core_moments, gate_moments), self._norms, strict=True
                )
            ]
            if not self._second:
                return torch.cat(d_halves, dim=1)
            d_hidden = torch.empty_like(hidden_slope)
            for d_half, (weight, _), out in zip(
                d_halves, self._second, d_hidden.split(WIDTH, dim=1), strict=True
            ):
                torch.mm(d_half, weight, out=out)
            return d_hidden.mul_(hidden_slope)

        return output, backward

    def _silu_in_place(self, x: Tensor) -> Tensor:
        """Returns the slope, which shares the one exponential."""
        sigmoid = x.sigmoid()
        return sigmoid.lerp_(self._one, x.mul_(sigmoid))
