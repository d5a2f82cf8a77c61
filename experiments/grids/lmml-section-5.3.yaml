description: LMML's section 5.3. Siamese against one joint sequence.
recipes:
  - {recipe: lmml-roberta, published: {rmse: 0.5169}}
  - {recipe: lmml-joint, published: {rmse: 0.5247}}
