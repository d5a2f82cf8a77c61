description: A small encoder for serving. `humor-jax distill` trains it on another model's grades.
data: {funlines: true}
views: {feature: edit}
encoder: {name: sentence-transformers/all-MiniLM-L6-v2, dropout: 0}
head: {kind: contrast}
train: {epochs: 2, batch_size: 64, learning_rate: 2.0e-4, schedule: linear}
