description: LMML with BERT.
extends: lmml-roberta
encoder: {name: bert-base-uncased}
