description: Duluth, fine-tuned RoBERTa, ORIGINAL.
views: {feature: original}
encoder: {name: roberta-base}
head: {kind: contrast}
train: {epochs: 3, batch_size: 32, learning_rate: 2.0e-5, schedule: linear, clip_norm: 5}
