description: Large RoBERTa, fine-tuned through LoRA adapters, for whole texts.
extends: lora
encoder: {name: roberta-large}
train: {epochs: 1, batch_size: 16, learning_rate: 3.0e-4, validations_per_epoch: 2}
