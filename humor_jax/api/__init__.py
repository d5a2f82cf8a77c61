"""The functions behind the public Python interface and the commands."""
