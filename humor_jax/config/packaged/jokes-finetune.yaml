description: Fine-tuned RoBERTa, for whole texts with ratings, labels or preferences.
extends: duluth-roberta-edit
