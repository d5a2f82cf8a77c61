description: LMML's baseline. A BiLSTM with self-attention on the edited headline.
extends: lmml-siamese-bilstm
views: {feature: edit}
head: {kind: average}
