description: LMML without the Siamese twins. Both views in one sequence.
extends: lmml-roberta
views: {joint: true}
