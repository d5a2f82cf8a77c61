description: Duluth, fine-tuned RoBERTa on the edited headline alone (EDIT).
extends: duluth-roberta-finetune
views: {feature: edit}
