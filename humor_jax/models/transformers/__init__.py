"""The layers of each family of transformers. `encoders/transformer.py` stacks them."""
