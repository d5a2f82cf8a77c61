description: The training set's mean grade for every edit, and so answer 1 for every pair.
views: {feature: edit}
encoder: {kind: none, name: none, frozen: true}
head: {kind: mean}
