description: A stack of kernel heads on frozen encoders and a fine-tuned large RoBERTa.
members:
  base: {extends: fast}
  large: &large
    extends: fast
    encoder: {name: roberta-large}
    # The weights follow a Gaussian process's marginal likelihood on the training rows.
    head:
      bands:
        - {pool: span, depth: [0, 0.17], weight: 0.13}
        - {pool: span, depth: [0.21, 0.38], weight: 0.17}
        - {pool: span, depth: [0.42, 0.58], weight: 0.3}
        - {pool: span, depth: [0.62, 0.88], weight: 0.25}
        - {pool: headline, depth: [0.46, 0.88], weight: 0.2}
    kernel: {widths: [0.9], ridges: [0.7, 1.1], same_source: 1.13}
  bert:
    <<: *large
    encoder: {name: bert-large-uncased}
  tuned:
    extends: duluth-roberta-edit
    data: {funlines: true}
    encoder: {name: roberta-large, dropout: 0}
    train:
      epochs: 1
      learning_rate: 4.0e-5
      warmup: 0.06
      clip_norm: 1
      top_layers: 12
      layer_decay: 0.9
      source_offset: true
      validations_per_epoch: 1
