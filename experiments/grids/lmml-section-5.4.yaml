description: LMML's section 5.4. Masked-language-model training first.
recipes:
  - {recipe: lmml-roberta, published: {rmse: 0.5169}}
  - {recipe: lmml-mlm, published: {rmse: 0.5194}}
