"""One case of `humor-jax bench`, which compiles beside other measurements and waits its turn."""

from experiments.speed.turns import await_turn
from humor_jax.benchmark import measure

if __name__ == "__main__":
    measure.main(await_turn)
