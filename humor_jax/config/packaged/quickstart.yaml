description: A small encoder on a model-written, model-labelled sample. For trying the tool only.
extends: duluth-roberta-finetune
data: {sample: true}
encoder: {name: all-MiniLM-L6-v2}
train: {epochs: 4, batch_size: 16, learning_rate: 1.0e-4, shapes: 1}
