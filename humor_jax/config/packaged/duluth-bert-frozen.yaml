description: Duluth, frozen BERT, CONTEXT.
extends: duluth-roberta-frozen
encoder: {name: bert-base-uncased}
