from dataclasses import replace

import jax
import numpy as np
import pytest

from humor_jax import HumorJaxError
from humor_jax.export.folder import export
from humor_jax.runs.program import load_program
from humor_jax.runs.stored import open_stored
from tests.support import ROOT

TOKENS = np.ones((1, 2, 8), np.int32)
INPUTS = TOKENS, 0 * TOKENS, np.array([[[8, 0, 8, 2, 3]] * 2], np.int32)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    export(open_stored(ROOT / "tests/fixtures/v1/export"), folder, "stablehlo")
    return open_stored(folder)


def changed(stored, **fields):
    exported = jax.export.deserialize(bytearray(stored.program))
    return replace(stored, program=bytes(replace(exported, **fields).serialize()))


def test_a_program_runs_whichever_jax_it_names(stored):
    assert stored.jax_version == jax.__version__
    (grade,) = load_program(replace(stored, jax_version="99.0.0"))(stored.params, *INPUTS)
    assert 0 <= grade <= 3


@pytest.mark.parametrize(("convention", "age"), [(1, "old"), (99, "new")])
def test_another_calling_convention_is_refused_before_any_call(stored, convention, age):
    with pytest.raises(HumorJaxError, match=f"too {age} for JAX {jax.__version__}"):
        load_program(changed(stored, calling_convention_version=convention))


@pytest.mark.parametrize(
    ("module", "written_by", "message"),
    [
        (b"StableHLO_v99.0.0", None, "too new .* Upgrade JAX"),
        (b"StableHLO_v0.1.0", None, "too old"),
        (b"unknown", "99.0.0", "too new .*: JAX 99.0.0 wrote it"),
        (b"unknown", "0.9.0", "too old .*: JAX 0.9.0 wrote it"),
        (b"unknown", None, "is damaged"),
    ],
)
def test_a_failure_at_the_first_call_is_explained(stored, module, written_by, message):
    broken = replace(changed(stored, mlir_module_serialized=module), jax_version=written_by)
    score = load_program(broken)
    with pytest.raises(HumorJaxError, match=message):
        score(stored.params, *INPUTS)


def test_a_cut_off_program_is_damaged(stored):
    with pytest.raises(HumorJaxError, match=r"scoring\.stablehlo of .* is damaged"):
        load_program(replace(stored, program=stored.program[:100]))
