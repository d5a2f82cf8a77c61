"""Write the word vectors of a spaCy pipeline as a GloVe text file, for `encoder.name`."""

import argparse
from pathlib import Path

from spacy.vocab import Vocab


def write(vocab, path):
    line = "%s" + " %.5g" * vocab.vectors_length + "\n"
    with path.open("w", encoding="utf-8") as file:
        for key, row in vocab.vectors.key2row.items():
            word = vocab.strings[key]
            if word.split() == [word]:  # White space separates the format's fields.
                file.write(line % (word, *vocab.vectors.data[row].tolist()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipeline", type=Path, help="the folder that holds the pipeline's vocab/")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    if not (options.pipeline / "vocab/vectors").exists():
        parser.error(f"{options.pipeline} holds no vocab/vectors")
    write(Vocab().from_disk(options.pipeline / "vocab"), options.out)
