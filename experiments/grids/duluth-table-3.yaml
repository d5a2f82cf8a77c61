description: Duluth's Table 3. Contrast against the edit alone, with all else chosen on dev.
grid:
  data.funlines: [false, true]
  train.epochs: [3, 10]
  train.learning_rate: [2.0e-5, 5.0e-5]
  train.schedule: [constant, linear]
recipes:
  - name: 1 context
    recipe: duluth-roberta-finetune
    set: {views.feature: context}
    published: {rmse: 0.526}
  - name: 2 context
    recipe: duluth-roberta-finetune
    set: {views.feature: context, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.649}
  - name: 1 original
    recipe: duluth-roberta-finetune
    set: {views.feature: original}
    published: {rmse: 0.522}
  - name: 2 original
    recipe: duluth-roberta-finetune
    set: {views.feature: original, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.650}
  - name: 1 edit
    recipe: duluth-roberta-finetune
    set: {views.feature: edit}
    published: {rmse: 0.526}
  - name: 2 edit
    recipe: duluth-roberta-finetune
    set: {views.feature: edit, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.651}
