description: Duluth, frozen RoBERTa, CONTEXT. A layer mix and an MLP on cached features.
views: {feature: context}
encoder: {name: roberta-base, frozen: true}
head: {kind: contrast, hidden: 256, dropout: 0.4}
train: {epochs: 10, batch_size: 32, learning_rate: 3.0e-4, clip_norm: 5}
