"""The table of docs/distillation.md, from the results of `experiments.accuracy.students`."""

from experiments.accuracy import students


def blocks():
    return {"students": students.table()}
