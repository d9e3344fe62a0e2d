"""Nequix (Koker, Kotak and Smidt), an equivariant potential of the NequIP type, on the reduced graph.

| Module | Holds |
|---|---|
| `loading` | Finding and checking the weights |
| `weights` | The `.nqx` file, as the matrices that the network multiplies by |
| `network` | The layers' work on sites, forwards and backwards |
| `couplings` | The table of what each layer's convolution computes |
| `edges` | Directions and lengths, as the convolution reads them |
| `convolution` | The convolution in PyTorch, for any device |
| `kernel` | The convolution compiled for CPUs and for NVIDIA's GPUs |
"""

from raywyck.potentials.nequix.loading import NAME, load

__all__ = ["NAME", "load"]
