"""The `info` command."""


def info() -> None:
    """Print the devices, the library versions and the size of the cache."""
    import jax

    from humor_jax.files import cache_folder
    from humor_jax.runtime import accelerators, host

    host.prepare()
    accelerators.warn_of_idle_gpu()
    print(f"{'hardware':<18}{host.hardware()}")
    print(f"{'devices':<18}{', '.join(map(str, jax.devices()))}")
    for name, version in host.versions().items():
        print(f"{name:<18}{version}")
    sizes = {
        part.name: sum(path.stat().st_size for path in part.rglob("*") if path.is_file())
        for part in sorted(cache_folder().glob("*/"))
    }
    print(f"{'cache':<18}{sum(sizes.values()) / 1e6:,.1f} MB in {cache_folder()}")
    for name, size in sizes.items():
        print(f"  {name:<16}{size / 1e6:,.1f} MB")
