description: RoBERTa on the edited headline, fine-tuned through LoRA adapters of rank 16.
extends: duluth-roberta-edit
lora: {rank: 16, alpha: 32}
train: {epochs: 2, learning_rate: 4.0e-4, warmup: 0.06}
