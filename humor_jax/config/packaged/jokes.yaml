description: Kernel ridge on frozen RoBERTa, for whole texts with ratings, labels or preferences.
views: {feature: edit}
encoder: {name: roberta-base, frozen: true}
head:
  kind: kernel
  bands:
    - {pool: span, depth: [0.33, 0.58]}
    - {pool: span, depth: [0.67, 1]}
