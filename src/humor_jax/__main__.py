from humor_jax.cli import main

main()
