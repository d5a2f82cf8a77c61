description: RoBERTa on the edited headline, fine-tuned through LoRA adapters of rank 16.
extends: duluth-roberta-edit
lora: {rank: 16, alpha: 32}
train: {learning_rate: 3.0e-4}
