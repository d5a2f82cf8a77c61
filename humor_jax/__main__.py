"""Where the `humor-jax` process starts."""

from humor_jax.allocator import restart_with_huge_pages


def launch() -> None:
    restart_with_huge_pages()

    from humor_jax.cli import main

    main()


if __name__ == "__main__":
    launch()
