description: LMML's Table 3 and section 3.5. The encoders.
recipes:
  - {recipe: lmml-bilstm, published: {rmse: 0.577}}
  - {recipe: lmml-siamese-bilstm, published: {rmse: 0.577}}
  - {recipe: lmml-distilbert, published: {rmse: 0.530}}
  - {recipe: lmml-bert, published: {rmse: 0.525}}
  - {recipe: lmml-roberta, published: {rmse: 0.516}}
