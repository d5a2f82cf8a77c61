description: LMML, Siamese RoBERTa with attention from the focus word.
data: {funlines: true}
views: {feature: original, marked: true}
encoder: {name: roberta-base, dropout: 0.1}
head: {kind: focus, hidden: 1024, dropout: 0.3, vectors: [C_edit, C_org, S_edit, E_edit]}
train:
  epochs: 5
  batch_size: 64
  learning_rate: 2.0e-5
  schedule: linear
  warmup: 0.1
  clip_norm: 1
  l2: 0.001
  seed: 12
