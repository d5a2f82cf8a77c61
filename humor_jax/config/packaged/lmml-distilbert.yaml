description: LMML with DistilBERT.
extends: lmml-roberta
encoder: {name: distilbert-base-uncased}
