import numpy as np
from spacy.vocab import Vocab

from experiments.accuracy.spacy_vectors import write


def test_every_word_is_written_with_its_vector_but_white_space_is_left_out(tmp_path):
    vocab = Vocab()
    for word, vector in {"café": [0.25, -1], " ": [3, 4], "100%": [1.5, 2]}.items():
        vocab.set_vector(word, np.array(vector, np.float32))
    write(vocab, tmp_path / "vectors.txt")
    assert (tmp_path / "vectors.txt").read_text("utf-8") == "café 0.25 -1\n100% 1.5 2\n"
