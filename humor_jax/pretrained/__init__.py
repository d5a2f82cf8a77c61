"""Reading Hugging Face checkpoints and word vectors into this package's parameters."""
