"""Hugging Face checkpoints and word vectors, read into our parameters."""
