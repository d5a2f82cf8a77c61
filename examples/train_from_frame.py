"""Train on a pandas frame, watch the metrics arrive, and use the model.

python examples/train_from_frame.py ROWS.csv    # with the columns original, edit and meanGrade
"""

import sys

import pandas as pd

import humor_jax

frame = pd.read_csv(sys.argv[1], dtype=str, keep_default_na=False)
frame["letters"] = frame["edit"].str.len()
held_out = frame["original"].isin(frame["original"].drop_duplicates()[::5])
train, dev = frame[~held_out], frame[held_out]

recipe = {
    "extends": "duluth-roberta-frozen",
    "encoder": {"name": "sentence-transformers/all-MiniLM-L6-v2"},
    "data": {"features": ["letters"], "funlines": False},
    "train": {"epochs": 3, "loss": "huber"},
}
lines = []
model = humor_jax.train(
    recipe, data={"train": train, "dev": dev}, out="runs/from-frame", callbacks=[lines.append]
)
print(pd.DataFrame(lines).filter(["step", "loss", "dev_rmse"]))
print(model.evaluate(dev))
print(model.predict(dev).head())
