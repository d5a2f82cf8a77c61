"""Reports that describe and compare models: their statistics, tables and plots."""
