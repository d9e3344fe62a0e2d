"""CHGNet 0.3.0 on the reduced graph, with the published weights and a hand-written backward pass.

It computes what the stock model does, less the dead work:

- Each first linear layer is applied per site and per bond, and only then gathered to edges and triplets.
- Bond features are their embedding plus a change, and the change is zero beyond the bond cutoff. So the
  embedding folds into the layers that read it, and a far edge needs only its 31 radial functions.
- The last angle update feeds nothing, and is left out.

Names: `x` is a layer's input, and `d_x` the gradient of the total energy with respect to it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distribution

import torch
from torch import Tensor
from torch.nn import functional

from raywyck.relax.gated import WIDTH, GatedMLP, Weights
from raywyck.relax.graph import Graph

NAME = "chgnet-0.3.0"

_CHECKPOINT = "chgnet/pretrained/0.3.0/chgnet_0.3.0_e29f68s314m37.pth.tar"
_N_LAYERS = 4
_ENVELOPE = 8  # the exponent of the polynomial cutoff
_COSINE_MARGIN = 1 - 1e-6  # as in the stock model, which keeps the arc cosine's slope finite


@dataclass
class _Features:
    """What the layers read and update. A second instance holds the gradient of each."""

    atoms: Tensor  # (sites, 64)
    radial: Tensor  # (classes, 31)
    edge_weights: Tensor  # (classes, 64), times the class's size
    embedded_bonds: Tensor  # (bond classes, 64)
    bond_changes: Tensor  # (bond classes, 64)
    bond_weights: Tensor  # (bond classes, 64)
    angles: Tensor  # (triplets, 64)


_Backward = Callable[[_Features], None]


class CHGNet:
    cutoff = 6.0
    bond_cutoff = 3.0
    can_fuse = True

    def __init__(self, device: torch.device) -> None:
        self.device = device
        # Reading the file directly spares each worker the seconds that importing chgnet takes.
        checkpoint = torch.load(
            str(distribution("chgnet").locate_file(_CHECKPOINT)), device, weights_only=True
        )
        weights: Weights = checkpoint["model"]["state_dict"]
        self._weights = weights
        self._layers: list[Callable[[Graph, _Features], _Backward]] = []
        for i in range(_N_LAYERS):
            self._layers.append(_AtomConv(weights, f"atom_conv_layers.{i}"))
            if i < _N_LAYERS - 1:
                self._layers.append(_BondConv(weights, f"bond_conv_layers.{i}"))
            if i < _N_LAYERS - 2:
                self._layers.append(_AngleUpdate(weights, f"angle_layers.{i}"))

    def __call__(self, graph: Graph) -> tuple[Tensor, Tensor]:
        w, n_bonds = self._weights, graph.n_bond_classes
        lengths = graph.vectors.norm(dim=1)
        units = graph.vectors / lengths[:, None]
        first, second = (
            units.index_select(0, graph.triplet_bonds),
            units.index_select(0, graph.triplet_partners),
        )
        cosines = torch.linalg.vecdot(first, second)
        angles = torch.acos(cosines * _COSINE_MARGIN)

        frequencies = "bond_basis_expansion.rbf_expansion_{}.frequencies".format
        radial, radial_slope = _bessel(lengths[: graph.n_classes], w[frequencies("ag")], self.cutoff)
        near, near_slope = _bessel(lengths[:n_bonds], w[frequencies("bg")], self.bond_cutoff)
        angular, angular_slope = _fourier(angles, w["angle_basis_expansion.fourier_expansion.frequencies"])
        x = _Features(
            atoms=w["atom_embedding.embedding.weight"].index_select(0, graph.numbers - 1),
            radial=radial,
            edge_weights=(radial * graph.class_sizes[:, None]) @ w["bond_weights_ag.weight"].T,
            embedded_bonds=radial[:n_bonds] @ w["bond_embedding.weight"].T,
            bond_changes=radial.new_zeros(n_bonds, WIDTH),
            bond_weights=near @ w["bond_weights_bg.weight"].T,
            angles=angular @ w["angle_embedding.weight"].T,
        )
        backwards = [layer(graph, x) for layer in self._layers]

        d_x = _Features(**{name: torch.zeros_like(value) for name, value in vars(x).items()})
        energies, d_x.atoms = self._read_out(x.atoms, graph.multiplicities.float())
        while backwards:
            backwards.pop()(d_x)
        d_x.radial.addcmul_(d_x.edge_weights @ w["bond_weights_ag.weight"], graph.class_sizes[:, None])
        d_x.radial[:n_bonds].addmm_(d_x.embedded_bonds, w["bond_embedding.weight"])
        d_lengths = torch.zeros_like(lengths)
        d_lengths[: graph.n_classes] = torch.linalg.vecdot(d_x.radial, radial_slope)
        d_lengths[:n_bonds] += torch.linalg.vecdot(d_x.bond_weights @ w["bond_weights_bg.weight"], near_slope)
        d_angles = torch.linalg.vecdot(d_x.angles @ w["angle_embedding.weight"], angular_slope)
        d_cosines = (-_COSINE_MARGIN * d_angles / torch.sin(angles))[:, None]
        d_units = torch.zeros_like(units)
        d_units.index_add_(0, graph.triplet_bonds, d_cosines * (second - cosines[:, None] * first))
        d_units.index_add_(0, graph.triplet_partners, d_cosines * (first - cosines[:, None] * second))

        elemental = w["composition_model.fc.weight"][0, graph.numbers - 1]
        return energies.double() + elemental, d_lengths[:, None] * units + d_units / lengths[:, None]

    def _read_out(self, atoms: Tensor, multiplicities: Tensor) -> tuple[Tensor, Tensor]:
        w = self._weights
        with torch.enable_grad():
            atoms = atoms.detach().requires_grad_()
            x = functional.layer_norm(atoms, (WIDTH,), w["readout_norm.weight"], w["readout_norm.bias"])
            for i in (0, 2, 4):
                x = functional.silu(
                    functional.linear(x, w[f"mlp.layers.{i}.weight"], w[f"mlp.layers.{i}.bias"])
                )
            energies = functional.linear(x, w["mlp.layers.7.weight"], w["mlp.layers.7.bias"])[:, 0]
            return energies.detach(), torch.autograd.grad(energies @ multiplicities, atoms)[0]


class _AtomConv:
    def __init__(self, weights: Weights, name: str) -> None:
        self.mlp = GatedMLP(weights, f"{name}.twoBody_atom")
        self.centre, self.bond, self.neighbour = self.mlp.first_layer
        self.radial = weights["bond_embedding.weight"].T @ self.bond
        self.out = weights[f"{name}.mlp_out.layers.1.weight"].T

    def __call__(self, graph: Graph, x: _Features) -> _Backward:
        centres, n_bonds = graph.class_centres, graph.n_bond_classes
        hidden = torch.addmm(self.mlp.first_bias, x.atoms, self.centre).index_select(0, centres)
        hidden += (x.atoms @ self.neighbour).index_select(0, graph.neighbours)
        hidden.addmm_(x.radial, self.radial)
        hidden[:n_bonds].addmm_(x.bond_changes, self.bond)
        messages, mlp_backward = self.mlp(hidden)
        x.atoms = x.atoms.addmm(_sum_into(len(x.atoms), centres, messages * x.edge_weights), self.out)

        def backward(d_x: _Features) -> None:
            d_weighted = (d_x.atoms @ self.out.T).index_select(0, centres)
            d_x.edge_weights.addcmul_(d_weighted, messages)
            d_hidden = mlp_backward(d_weighted.mul_(x.edge_weights))
            d_x.radial.addmm_(d_hidden, self.radial.T)
            d_x.bond_changes.addmm_(d_hidden[:n_bonds], self.bond.T)
            d_x.atoms.addmm_(_sum_into(len(x.atoms), centres, d_hidden), self.centre.T)
            d_x.atoms.addmm_(_sum_into(len(x.atoms), graph.neighbours, d_hidden), self.neighbour.T)

        return backward


class _TripletMLP:
    """The gated MLP of a bond, its partner, their angle and the atom where they meet."""

    def __init__(self, weights: Weights, name: str) -> None:
        self.mlp = GatedMLP(weights, f"{name}.twoBody_bond")
        self.bond, self.partner, self.angle, self.centre = self.mlp.first_layer

    def __call__(self, graph: Graph, x: _Features) -> tuple[Tensor, Callable[[Tensor, _Features], None]]:
        centres, bonds = graph.centres[: graph.n_bond_classes], x.embedded_bonds + x.bond_changes
        by_bond = torch.addmm(self.mlp.first_bias, x.atoms, self.centre).index_select(0, centres)
        hidden = by_bond.addmm_(bonds, self.bond).index_select(0, graph.triplet_bonds)
        hidden += (bonds @ self.partner).index_select(0, graph.triplet_partner_classes)
        output, mlp_backward = self.mlp(hidden.addmm_(x.angles, self.angle))

        def backward(d_output: Tensor, d_x: _Features) -> None:
            d_hidden = mlp_backward(d_output)
            d_x.angles.addmm_(d_hidden, self.angle.T)
            d_by_bond = _sum_into(len(bonds), graph.triplet_bonds, d_hidden)
            d_bonds = _sum_into(len(bonds), graph.triplet_partner_classes, d_hidden) @ self.partner.T
            d_bonds.addmm_(d_by_bond, self.bond.T)
            d_x.embedded_bonds += d_bonds
            d_x.bond_changes += d_bonds
            d_x.atoms.addmm_(_sum_into(len(x.atoms), centres, d_by_bond), self.centre.T)

        return output, backward


class _BondConv:
    def __init__(self, weights: Weights, name: str) -> None:
        self.mlp = _TripletMLP(weights, name)
        self.out = weights[f"{name}.mlp_out.layers.1.weight"].T

    def __call__(self, graph: Graph, x: _Features) -> _Backward:
        n_bonds, sizes = graph.n_bond_classes, graph.triplet_sizes[:, None]
        messages, mlp_backward = self.mlp(graph, x)
        partner_weights = x.bond_weights.index_select(0, graph.triplet_partner_classes).mul_(sizes)
        summed = _sum_into(n_bonds, graph.triplet_bonds, messages * partner_weights)
        at_centre = summed * x.bond_weights
        # A bond collects at both ends, so a class that is its own reverse collects twice.
        x.bond_changes = x.bond_changes.addmm(at_centre + at_centre.index_select(0, graph.reverses), self.out)

        def backward(d_x: _Features) -> None:
            d_both_ends = d_x.bond_changes @ self.out.T
            d_at_centre = d_both_ends.index_add(0, graph.reverses, d_both_ends)
            d_x.bond_weights.addcmul_(d_at_centre, summed)
            d_weighted = d_at_centre.mul_(x.bond_weights).index_select(0, graph.triplet_bonds)
            d_x.bond_weights.index_add_(0, graph.triplet_partner_classes, (d_weighted * messages).mul_(sizes))
            mlp_backward(d_weighted.mul_(partner_weights), d_x)

        return backward


class _AngleUpdate:
    def __init__(self, weights: Weights, name: str) -> None:
        self.mlp = _TripletMLP(weights, name)

    def __call__(self, graph: Graph, x: _Features) -> _Backward:
        change, mlp_backward = self.mlp(graph, x)
        x.angles = change.add_(x.angles)
        return lambda d_x: mlp_backward(d_x.angles, d_x)


def _sum_into(n_rows: int, rows: Tensor, values: Tensor) -> Tensor:
    return values.new_zeros(n_rows, values.shape[1]).index_add_(0, rows, values)


def _bessel(lengths: Tensor, frequencies: Tensor, cutoff: float) -> tuple[Tensor, Tensor]:
    """The smoothly cut radial functions (n, 31), and their slopes."""
    x, p = lengths[:, None] / cutoff, _ENVELOPE
    power = x ** (p - 1)
    envelope = 1 - power * x * ((p + 1) * (p + 2) / 2 - x * (p * (p + 2) - x * (p * (p + 1) / 2)))
    envelope_slope = -p * (p + 1) * (p + 2) / 2 * power * (1 - x) ** 2
    norm = math.sqrt(2 / cutoff) / (x * cutoff)
    height, height_slope = (
        (norm * envelope).float(),
        (norm * (envelope_slope - envelope / x) / cutoff).float(),
    )
    phases = x.float() * frequencies
    sines = phases.sin()
    return sines * height, phases.cos_().mul_(frequencies / cutoff).mul_(height).addcmul_(sines, height_slope)


def _fourier(angles: Tensor, frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """The angular functions (n, 31), and their slopes."""
    phases = angles.float()[:, None] * frequencies
    sines, cosines = phases.sin() / math.sqrt(math.pi), phases.cos() / math.sqrt(math.pi)
    constant = torch.full_like(phases[:, :1], 1 / math.sqrt(2 * math.pi))
    slopes = [torch.zeros_like(constant), cosines * frequencies, sines * -frequencies]
    return torch.cat([constant, sines, cosines], dim=1), torch.cat(slopes, dim=1)
