description: LMML's Siamese baseline. A BiLSTM with self-attention over GloVe vectors.
extends: lmml-roberta
encoder: {kind: bilstm, name: glove.840B.300d, hidden: 300}
head: {hidden: 128}
