# A longer training on two spot GPUs. A lost node is replaced, and training goes on from its checkpoint.
data: mp-20
n_elements: 2,3,4,5
epochs: 300
batch_size: 1024
workers: 2
device: gpu
