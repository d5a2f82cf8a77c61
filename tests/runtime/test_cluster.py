"""Real processes meet on 127.0.0.1 alone. Everything else is told to a mock of JAX's joining."""

import os
import socket
import subprocess
import sys

import jax
import pytest

from humor_jax import HumorJaxError
from humor_jax.runtime import cluster
from tests.support import finish

HOSTS = {"node0": "192.0.2.7", "debian": "127.0.1.1", "localhost": "127.0.0.1"}


@pytest.fixture
def join(monkeypatch):
    """The options that JAX would be given."""
    options = {}

    def resolve(host):
        if host not in HOSTS and not host[0].isdigit():
            raise socket.gaierror
        return HOSTS.get(host, host)

    monkeypatch.setattr(socket, "gethostbyname", resolve)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **given: options.update(given))
    for name in list(os.environ):
        if name.startswith(("SLURM_", "CUDA_", "JAX_COORDINATOR", "JAX_LOCAL")):
            monkeypatch.delenv(name)

    def run(coordinator=None, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        cluster.join_cluster(*([None] * 3 if coordinator is None else [coordinator, 2, 0]))
        return options

    return run


@pytest.mark.parametrize("address", ["node0", "node0:", ":90", "a:http", "a:70000", "::1", ""])
def test_an_address_needs_a_host_and_a_port(join, address):
    with pytest.raises(HumorJaxError, match="HOST:PORT"):
        join(address)
    with pytest.raises(HumorJaxError, match="HOST:PORT"):
        join(JAX_COORDINATOR_ADDRESS=address)


@pytest.mark.parametrize(
    ("address", "bound"),
    [
        ("127.0.0.1:90", "127.0.0.1:90"),
        ("localhost:90", "127.0.0.1:90"),
        ("[::1]:90", "[::1]:90"),
        ("node0:90", "192.0.2.7:90"),
        ("debian:90", "[::]:90"),
    ],
)
def test_the_coordinator_listens_where_it_was_named(join, address, bound):
    assert join(address)["coordinator_bind_address"] == bound
    assert join(JAX_COORDINATOR_ADDRESS=address)["coordinator_bind_address"] == bound
    chosen = join(address, JAX_COORDINATOR_BIND_ADDRESS="127.0.0.1:91")
    assert chosen["coordinator_bind_address"] == "127.0.0.1:91"


@pytest.mark.parametrize(
    ("layout", "task", "visible", "more", "gpus"),
    [
        ("1(x2)", 0, "0,1,2,3", {}, [0, 1, 2, 3]),
        ("1", 0, "", {}, []),
        ("4(x2)", 3, "0,1,2,3", {}, [3]),
        ("2(x3),1", 1, "4,5,6,7", {}, [2, 3]),
        ("4", 3, "0", {}, [0]),
        ("2", 1, "0,1", {"SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        # With --gpu-bind=none, every task sees the whole node's.
        ("4", 2, "0,1,2,3", {"SLURM_GPUS_PER_TASK": "1"}, [2]),
        ("2", 1, "0,1,2,3,4,5,6,7", {"SLURM_GPUS_PER_TASK": "a100:2"}, [2, 3]),
        ("4,2", 1, "0,1", {"SLURM_GPUS_PER_TASK": "1"}, [1]),
        ("4", 3, "2,3", {"SLURM_GPUS_PER_TASK": "1"}, [1]),
        ("2", 1, "0,1", {"SLURM_TRES_PER_TASK": "cpu=8,gres/gpu=2"}, [0, 1]),
        ("2", 1, "0,1,2,3", {"SLURM_TRES_PER_TASK": "gres/gpu:h100:1"}, [1]),
        ("2", 1, "0,1,2,3", {"SLURM_TRES_PER_TASK": "cpu=8"}, [2, 3]),
        ("1", 0, "0,1", {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
    ],
)
def test_slurm_tasks_share_out_their_nodes_gpus(join, layout, task, visible, more, gpus):
    slurm = {"SLURM_STEP_TASKS_PER_NODE": layout, "SLURM_LOCALID": str(task)}
    assert join(**slurm, CUDA_VISIBLE_DEVICES=visible, **more)["local_device_ids"] == gpus


def test_a_process_alone_keeps_its_own_error():
    with pytest.raises(KeyError), cluster.together():
        raise KeyError


PROGRAM = """
import sys, jax, numpy as np
from humor_jax import HumorJaxError, cli
from humor_jax.runtime import cluster, host

@cli.app.command()
def meet(address: str, index: int):
    cluster._GRACE_SECONDS, cluster._POLL_SECONDS = {grace}, 0.05
    cluster.join_cluster(address, 2, index)
    host.prepare()
    assert not jax.config.values["jax_enable_compilation_cache"]
    with cluster.together():
        cluster.from_every_process(np.zeros(()))
    {body}

cli.main()
"""
INSIDE = """try:
        with cluster.together():
            if index == 0:
                raise HumorJaxError("No café.")
            with cluster.together():
                pass
    except HumorJaxError as error:
        print("raised", error)
        raise"""
OUTSIDE = """if index == 0:
        raise HumorJaxError("No café.")
    cluster.from_every_process(np.zeros(()))"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "grace", "printed"),
    [(INSIDE, 60, "raised No café.\n"), (OUTSIDE, 0, "")],
    ids=["together", "outside"],
)
def test_one_process_failing_ends_both_with_one_message(body, grace, printed):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-c", PROGRAM.format(body=body, grace=grace), "meet", address]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*command, index], **pipes) for index in "01"]
    try:
        for process in processes:
            out, err = finish(process, 2)
            assert out.endswith(printed) and err.endswith("Error: No café.\n")
            assert err.count("Error") == 1 and "Traceback" not in err
    finally:
        for process in processes:
            process.kill()
