"""One file for each family of transformers: its layers, its config and its tensor names."""
