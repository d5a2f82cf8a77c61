"""Files and sources to checked rows. pandas, no JAX."""
