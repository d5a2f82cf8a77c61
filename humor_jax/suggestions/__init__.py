"""Proposing funny edits of a headline that are harmless and grammatical.

`Suggester.suggest` takes each headline through four steps:

1. gate.py refuses a headline on a sensitive subject, by word lists and by a topic model.
2. names.py and tagging.py split it into words, and find their parts of speech.
3. places.py finds the words that can be replaced, and the form that each replacement needs.
4. search.py tries words from vocabulary.py in those places, and keeps the best.

Parts of speech are Penn Treebank tags: NN and NNS for nouns, NNP for names, VB and its variants for
verbs, JJ and its variants for adjectives, and RB for adverbs.
"""
