description: A kernel head on frozen large RoBERTa, in about the time of fast on a CPU with bfloat16.
extends: fast
data: {funlines: false}
encoder: {name: roberta-large}
head:
  bands:
    - {pool: span, depth: [0, 0.17], weight: 0.13}
    - {pool: span, depth: [0.21, 0.38], weight: 0.17}
    - {pool: span, depth: [0.42, 0.58], weight: 0.3}
    - {pool: span, depth: [0.62, 0.88], weight: 0.25}
    - {pool: headline, depth: [0.46, 0.88], weight: 0.2}
kernel: {widths: [0.9], ridges: [1.0]}
