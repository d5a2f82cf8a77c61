description: LMML's Table 4. The subsets of vectors.
recipes:
  - name: C_edit+C_org
    recipe: lmml-roberta
    set: {head.vectors: [C_edit, C_org]}
    published: {rmse: 0.5285}
  - name: S_edit+S_org
    recipe: lmml-roberta
    set: {head.vectors: [S_edit, S_org]}
    published: {rmse: 0.5239}
  - name: C_edit+C_org+S_edit
    recipe: lmml-roberta
    set: {head.vectors: [C_edit, C_org, S_edit]}
    published: {rmse: 0.5204}
  - name: C_edit+C_org+E_edit
    recipe: lmml-roberta
    set: {head.vectors: [C_edit, C_org, E_edit]}
    published: {rmse: 0.5210}
  - name: C_edit+C_org+S_edit+E_edit
    recipe: lmml-roberta
    set: {head.vectors: [C_edit, C_org, S_edit, E_edit]}
    published: {rmse: 0.5169}
  - name: C_edit+C_org+S_org+E_edit
    recipe: lmml-roberta
    set: {head.vectors: [C_edit, C_org, S_org, E_edit]}
    published: {rmse: 0.5218}
  - name: C_edit+C_org+E_org+E_edit
    recipe: lmml-roberta
    set: {head.vectors: [C_edit, C_org, E_org, E_edit]}
    published: {rmse: 0.5160}
  - name: S_edit+S_org+E_org+E_edit
    recipe: lmml-roberta
    set: {head.vectors: [S_edit, S_org, E_org, E_edit]}
    published: {rmse: 0.5237}
