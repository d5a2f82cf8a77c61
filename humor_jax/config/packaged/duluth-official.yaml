description: Duluth's competition entry. Frozen RoBERTa, CONTEXT, the last step of 10 epochs.
extends: duluth-roberta-frozen
train: {learning_rate: 1.0e-3, keep: last}
