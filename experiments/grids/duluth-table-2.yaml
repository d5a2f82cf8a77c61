description: >-
  Duluth's Table 2. Each subtask has models trained on it. Frozen rows use the rate of the authors'
  best runs; fine-tuned transformers search the grid of their Appendix B.
seeds: [1, 2, 3]
recipes:
  - {name: 1 baseline, recipe: baseline, published: {rmse: 0.575}}
  - {name: 2 baseline, recipe: baseline, set: {data.subtask: 2}, published: {accuracy: 0.490, reward: -0.020}}
  - name: 1 cbow frozen context
    recipe: duluth-cbow
    set: {views.feature: context}
    published: {rmse: 0.542, spearman: 0.319}
  - name: 2 cbow frozen context
    recipe: duluth-cbow
    set: {views.feature: context, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.599, reward: 0.184, rmse: 0.546}
  - name: 1 cbow frozen original
    recipe: duluth-cbow
    set: {views.feature: original}
    published: {rmse: 0.559, spearman: 0.243}
  - name: 2 cbow frozen original
    recipe: duluth-cbow
    set: {views.feature: original, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.599, reward: 0.169, rmse: 0.760}
  - name: 1 cbow frozen context extra
    recipe: duluth-cbow
    set: {views.feature: context, data.funlines: true}
    published: {rmse: 0.544, spearman: 0.308}
  - name: 2 cbow frozen context extra
    recipe: duluth-cbow
    set: {views.feature: context, data.funlines: true, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.605, reward: 0.191, rmse: 0.545}
  - name: 1 cbow frozen original extra
    recipe: duluth-cbow
    set: {views.feature: original, data.funlines: true}
    published: {rmse: 0.558, spearman: 0.250}
  - name: 2 cbow frozen original extra
    recipe: duluth-cbow
    set: {views.feature: original, data.funlines: true, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.601, reward: 0.173, rmse: 0.574}
  - name: 1 cbow finetune context
    recipe: duluth-cbow
    set: {views.feature: context, encoder.frozen: false}
    published: {rmse: 0.544, spearman: 0.311}
  - name: 2 cbow finetune context
    recipe: duluth-cbow
    set: {views.feature: context, data.subtask: 2, train.batch_size: 16, encoder.frozen: false}
    published: {accuracy: 0.604, reward: 0.178, rmse: 0.545}
  - name: 1 cbow finetune original
    recipe: duluth-cbow
    set: {views.feature: original, encoder.frozen: false}
    published: {rmse: 0.561, spearman: 0.247}
  - name: 2 cbow finetune original
    recipe: duluth-cbow
    set: {views.feature: original, data.subtask: 2, train.batch_size: 16, encoder.frozen: false}
    published: {accuracy: 0.592, reward: 0.165, rmse: 0.604}
  - name: 1 cbow finetune context extra
    recipe: duluth-cbow
    set: {views.feature: context, data.funlines: true, encoder.frozen: false}
    published: {rmse: 0.548, spearman: 0.313}
  - name: 2 cbow finetune context extra
    recipe: duluth-cbow
    set: {views.feature: context, data.funlines: true, data.subtask: 2, train.batch_size: 16, encoder.frozen: false}
    published: {accuracy: 0.606, reward: 0.188, rmse: 0.547}
  - name: 1 cbow finetune original extra
    recipe: duluth-cbow
    set: {views.feature: original, data.funlines: true, encoder.frozen: false}
    published: {rmse: 0.563, spearman: 0.261}
  - name: 2 cbow finetune original extra
    recipe: duluth-cbow
    set: {views.feature: original, data.funlines: true, data.subtask: 2, train.batch_size: 16, encoder.frozen: false}
    published: {accuracy: 0.589, reward: 0.161, rmse: 0.581}
  - name: 1 bert frozen context
    recipe: duluth-bert-frozen
    set: {views.feature: context}
    published: {rmse: 0.531, spearman: 0.384}
  - name: 2 bert frozen context
    recipe: duluth-bert-frozen
    set: {views.feature: context, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.616, reward: 0.207, rmse: 0.546}
  - name: 1 bert frozen original
    recipe: duluth-bert-frozen
    set: {views.feature: original}
    published: {rmse: 0.534, spearman: 0.366}
  - name: 2 bert frozen original
    recipe: duluth-bert-frozen
    set: {views.feature: original, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.603, reward: 0.186, rmse: 0.547}
  - name: 1 bert frozen context extra
    recipe: duluth-bert-frozen
    set: {views.feature: context, data.funlines: true}
    published: {rmse: 0.530, spearman: 0.382}
  - name: 2 bert frozen context extra
    recipe: duluth-bert-frozen
    set: {views.feature: context, data.funlines: true, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.615, reward: 0.207, rmse: 0.530}
  - name: 1 bert frozen original extra
    recipe: duluth-bert-frozen
    set: {views.feature: original, data.funlines: true}
    published: {rmse: 0.541, spearman: 0.346}
  - name: 2 bert frozen original extra
    recipe: duluth-bert-frozen
    set: {views.feature: original, data.funlines: true, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.615, reward: 0.204, rmse: 0.542}
  - name: 1 bert finetune context
    recipe: duluth-bert-finetune
    set: {views.feature: context}
    published: {rmse: 0.536, spearman: 0.366}
    grid: &finetune
      train.epochs: [3, 10]
      train.learning_rate: [2.0e-5, 5.0e-5]
      train.schedule: [constant, linear]
  - name: 2 bert finetune context
    recipe: duluth-bert-finetune
    set: {views.feature: context, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.635, reward: 0.234, rmse: 0.552}
    grid: *finetune
  - name: 1 bert finetune original
    recipe: duluth-bert-finetune
    set: {views.feature: original}
    published: {rmse: 0.536, spearman: 0.365}
    grid: *finetune
  - name: 2 bert finetune original
    recipe: duluth-bert-finetune
    set: {views.feature: original, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.628, reward: 0.231, rmse: 0.555}
    grid: *finetune
  - name: 1 bert finetune context extra
    recipe: duluth-bert-finetune
    set: {views.feature: context, data.funlines: true}
    published: {rmse: 0.541, spearman: 0.373}
    grid: *finetune
  - name: 2 bert finetune context extra
    recipe: duluth-bert-finetune
    set: {views.feature: context, data.funlines: true, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.630, reward: 0.232, rmse: 0.554}
    grid: *finetune
  - name: 1 bert finetune original extra
    recipe: duluth-bert-finetune
    set: {views.feature: original, data.funlines: true}
    published: {rmse: 0.533, spearman: 0.387}
    grid: *finetune
  - name: 2 bert finetune original extra
    recipe: duluth-bert-finetune
    set: {views.feature: original, data.funlines: true, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.629, reward: 0.236, rmse: 0.550}
    grid: *finetune
  - name: 1 roberta frozen context
    recipe: duluth-roberta-frozen
    set: {views.feature: context}
    published: {rmse: 0.528, spearman: 0.388}
  - name: 2 roberta frozen context
    recipe: duluth-roberta-frozen
    set: {views.feature: context, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.635, reward: 0.246, rmse: 0.529}
  - name: 1 roberta frozen original
    recipe: duluth-roberta-frozen
    set: {views.feature: original}
    published: {rmse: 0.536, spearman: 0.366}
  - name: 2 roberta frozen original
    recipe: duluth-roberta-frozen
    set: {views.feature: original, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.625, reward: 0.224, rmse: 0.540}
  - name: 1 roberta frozen context extra
    recipe: duluth-roberta-frozen
    set: {views.feature: context, data.funlines: true}
    published: {rmse: 0.528, spearman: 0.390}
  - name: 2 roberta frozen context extra
    recipe: duluth-roberta-frozen
    set: {views.feature: context, data.funlines: true, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.640, reward: 0.252, rmse: 0.536}
  - name: 1 roberta frozen original extra
    recipe: duluth-roberta-frozen
    set: {views.feature: original, data.funlines: true}
    published: {rmse: 0.533, spearman: 0.368}
  - name: 2 roberta frozen original extra
    recipe: duluth-roberta-frozen
    set: {views.feature: original, data.funlines: true, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.618, reward: 0.207, rmse: 0.543}
  - name: 1 roberta finetune context
    recipe: duluth-roberta-finetune
    set: {views.feature: context}
    published: {rmse: 0.534, spearman: 0.382}
    grid: *finetune
  - name: 2 roberta finetune context
    recipe: duluth-roberta-finetune
    set: {views.feature: context, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.649, reward: 0.254, rmse: 0.535}
    grid: *finetune
  - name: 1 roberta finetune original
    recipe: duluth-roberta-finetune
    set: {views.feature: original}
    published: {rmse: 0.527, spearman: 0.425}
    grid: *finetune
  - name: 2 roberta finetune original
    recipe: duluth-roberta-finetune
    set: {views.feature: original, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.650, reward: 0.254, rmse: 0.538}
    grid: *finetune
  - name: 1 roberta finetune context extra
    recipe: duluth-roberta-finetune
    set: {views.feature: context, data.funlines: true}
    published: {rmse: 0.526, spearman: 0.407}
    grid: *finetune
  - name: 2 roberta finetune context extra
    recipe: duluth-roberta-finetune
    set: {views.feature: context, data.funlines: true, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.638, reward: 0.233, rmse: 0.594}
    grid: *finetune
  - name: 1 roberta finetune original extra
    recipe: duluth-roberta-finetune
    set: {views.feature: original, data.funlines: true}
    published: {rmse: 0.522, spearman: 0.410}
    grid: *finetune
  - name: 2 roberta finetune original extra
    recipe: duluth-roberta-finetune
    set: {views.feature: original, data.funlines: true, data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.626, reward: 0.216, rmse: 0.625}
    grid: *finetune
