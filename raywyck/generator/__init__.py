"""The padded Wyckoff VAE: encoding, network, losses and sampling."""
