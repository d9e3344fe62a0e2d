# The bundled model's data and network, on one CPU worker.
data: mp-20
n_elements: 2,3,4,5
device: cpu
