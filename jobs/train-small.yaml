# The bundled model's VAE, on one CPU worker. Add `energies` for a model that ranks.
data: mp-20
n_elements: 2,3,4,5
device: cpu
