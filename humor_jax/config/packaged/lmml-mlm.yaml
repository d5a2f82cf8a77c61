description: LMML after masked-language-model training on the original headlines.
extends: lmml-roberta
adapt: {epochs: 2, batch_size: 32}
