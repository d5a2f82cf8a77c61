"""Training by gradient descent.

`setup.set_up` turns a recipe into a `Task`, and `loop.train_loop` runs that task to its end.
`state.py` has a diagram of how the weights travel from their files to the devices and back.
"""
