description: The recipe jokes on frozen large RoBERTa.
extends: jokes
encoder: {name: roberta-large}
