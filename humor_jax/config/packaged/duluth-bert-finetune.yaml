description: Duluth, fine-tuned BERT, ORIGINAL.
extends: duluth-roberta-finetune
encoder: {name: bert-base-uncased}
