"""Each family of transformers has a file here, with its layers, config keys and tensor names."""
