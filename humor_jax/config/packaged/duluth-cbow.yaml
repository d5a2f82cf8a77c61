description: Duluth, frozen GloVe vectors, CONTEXT.
extends: duluth-roberta-frozen
encoder: {kind: cbow, name: glove.840B.300d}
