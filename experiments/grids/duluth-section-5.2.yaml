description: Duluth's competition entry. It keeps its last step, so one seed says little.
seeds: [1, 2, 3]
recipes:
  - {name: 1 official, recipe: duluth-official, published: {rmse: 0.531}}
  - name: 2 official
    recipe: duluth-official
    set: {data.subtask: 2, train.batch_size: 16}
    published: {accuracy: 0.632}
