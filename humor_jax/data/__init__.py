"""Reading files into checked rows and splits. This package uses pandas, and never JAX."""
