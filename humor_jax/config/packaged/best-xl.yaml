description: Kernel heads on frozen SmolLM2-1.7B and large RoBERTa, refitted on train and dev.
members:
  large: &large
    extends: fast-large
    data: {funlines: true, folds: 20, refit: true}
    # Train, dev and FunLines come to 20,319 rows.
    kernel: {ridges: [0.7, 1.1], same_source: 1.13, exact_rows: 25000}
  causal:
    <<: *large
    encoder: {name: SmolLM2-1.7B-Instruct}
    views: {template: "Headline: {headline}\n{span} became {edit}"}
    head:
      bands:
        - {pool: span, depth: [0, 0.17], weight: 0.15}
        - {pool: span, depth: [0.25, 0.42], weight: 0.2}
        - {pool: span, depth: [0.5, 0.75], weight: 0.3}
        - {pool: headline, depth: [0.42, 0.75], weight: 0.2}
        - {pool: last, depth: [0.42, 0.75], weight: 0.15}
