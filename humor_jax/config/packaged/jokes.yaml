description: Kernel ridge on frozen RoBERTa, for whole texts with ratings, labels or preferences.
views: {feature: edit}
encoder: {name: roberta-base, frozen: true}
head:
  kind: kernel
  bands:
    - {pool: span, depth: [0, 0.25]}
    - {pool: span, depth: [0.33, 0.58]}
    - {pool: headline, depth: [0.67, 1]}
kernel: {widths: [2], ridges: [0.2, 1]}
