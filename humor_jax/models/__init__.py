"""Encoders, pooling, heads and the Siamese model that joins them. No I/O."""
