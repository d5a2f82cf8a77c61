"""Published results on the task's test split, each as its RMSE and its accuracy on pairs."""

PAPERS_BEST, RECORD = (0.516, 0.651), (0.4973, 0.6743)
SYSTEMS = {
    "The task's baseline": (0.575, 0.490),
    "Duluth, its best for each subtask": (0.522, 0.651),
    "LMML, its best": (0.516, None),
    "The competition's record": RECORD,
}
