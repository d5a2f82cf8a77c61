"""The process and its devices. Importing this package does not import JAX."""
