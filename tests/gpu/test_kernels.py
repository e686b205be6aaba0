import os
import re
import subprocess
import sys

import families
import keras
import numpy as np
import pytest
import stand_in
from keras import ops
from nvrtc import compile_with_real_nvrtc

import stoker as sk
from stoker._core import Program, Spec
from stoker._tools.bench.workloads import WORKLOADS
from stoker._tools.selftest.op_cases import CASES
from stoker._tools.selftest.op_check import check_compiled, check_uncompiled


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_op_table(case, device):
    check_compiled(case)


@pytest.mark.parametrize("case", CASES[::9], ids=lambda case: case.name)
def test_op_table_in_float64(case, device):
    check_compiled(case, "float64")


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.name in ("pad", "tril and triu", "mask", "dynamic_slice")]
)
def test_operations_run_where_their_arrays_are(case, device):
    def from_elsewhere(*arrays):
        with sk.device("cpu"):
            result = case.function(*arrays)
        assert result.device == device
        return result

    check_uncompiled(type(case)(case.name, from_elsewhere, case.reference, case.inputs))


@pytest.mark.parametrize("name", families.FAMILIES)
def test_each_family_matches_the_cpu(name, device):
    families.check(name)


def test_edge_values_match_the_cpu(device):
    def edges(x, n):
        casts = [
            x.astype(dtype).astype("float32")
            for dtype in ("int32", "uint8", "int64", "float16", "float8_e4m3fn")
        ]
        orders = [
            sk.maximum(x, 0),
            sk.minimum(0, x),
            sk.relu(x),
            sk.argsort(x),
            sk.argmax(x),
            x.min(),
            sk.floor(x),
        ]
        return [
            *casts,
            *orders,
            n // n[::-1],
            n % n[::-1],
            n * n,
            abs(n),
            n << n[::-1],
            n >> n[::-1],
            n ** n[::-1],
        ]

    floats = np.array([0, -0.5, 1e-6, 500, 7e4, -3e38, np.inf, np.nan, -np.inf, np.nan])
    integers = np.array([-(2**31), 7, -7, 2**31 - 1, 33, 0, 2, -1], "int32")
    found = sk.compile(edges)(floats, integers)
    with sk.device("cpu"):
        expected = sk.compile(edges)(floats, integers)
    for i, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_array_equal(ours, theirs, err_msg=f"result {i}")


def test_control_flow_and_host_calls(device):
    total = keras.Variable(1.0)

    def function(xs):
        carry, steps = ops.scan(lambda c, x: (c * x, c + total), 1.0, xs, reverse=True)
        ops.cond(carry > 5, lambda: total.assign_add(carry), lambda: total.assign(0.0))
        return (
            steps,
            ops.while_loop(lambda v: v < 100, lambda v: v * 2, total * 1),
            ops.qr(ops.reshape(xs, (3, 1)))[1],
        )

    steps, doubled, length = sk.compile(function)(np.array([1.0, 2, 3]))
    assert (steps.tolist(), doubled.item(), total.numpy(), abs(length.item())) == (
        [7, 4, 2],
        112,
        7,
        pytest.approx(14**0.5),
    )


def test_a_bad_index_is_reported_and_complex_numbers_are_refused(device):
    with pytest.raises(IndexError, match="index 9 in row 700 is out of range"):
        sk.take(sk.ones(5), np.r_[np.zeros(700, int), 9, -6]).numpy()
    with pytest.raises(NotImplementedError, match="Do it on the device 'cpu'"):
        sk.ones(2, "complex64")


def under_oclgrind(cache, *arguments, build_options=""):
    environment = {**os.environ, "STOKER_DEVICE": "opencl:0", "STOKER_CACHE_DIR": str(cache)}
    # It cannot interpret some of what its own optimiser emits, such as rotations.
    options = [
        "--data-races",
        "--uniform-writes",
        "--check-api",
        "--build-options",
        f"-cl-opt-disable {build_options}",
    ]
    command = ["oclgrind", *options, sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_oclgrind_finds_no_race_or_bad_access_in_any_family(tmp_path):
    result = under_oclgrind(tmp_path, families.__file__)
    assert (result.stderr[:3000], result.stdout) == ("", "Oclgrind Simulator\n")


def test_oclgrind_would_find_a_missing_barrier(tmp_path):
    code = "import stoker as sk; sk.array([1.0] * 99).sum().numpy()"
    assert "data race" in under_oclgrind(tmp_path, "-c", code, build_options="-Dbarrier=(void)").stderr


@pytest.fixture(scope="module")
def workload_kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvrtc")
    code = f"""
    import runpy
    from stoker._tools.bench.workloads import WORKLOADS
    for name in ("mlp", "tabular"):
        w = WORKLOADS[name]()
        w.model.fit(w.x[:37], w.y[:37], validation_data=(w.x[:32], w.y[:32]), verbose=0)
        w.model.predict(w.x[:32], verbose=0)
    runpy.run_path({families.__file__!r}, run_name="__main__")
    """
    stand_in.run_with(code, STOKER_CACHE_DIR=str(folder), STAND_IN_COMPILE_LOG=str(folder / "log"))
    return stand_in.compilations(folder / "log")


SOME = ["windows", "cnn", "transformer", "adversarial"]


@pytest.mark.parametrize(
    ("architecture", "names"),
    [
        ("sm_90", SOME),
        *(pytest.param(f"sm_{number}", WORKLOADS, marks=pytest.mark.slow) for number in (75, 90, 120)),
    ],
)
def test_nvrtc_compiles_the_workloads_and_families_with_no_spills(architecture, names, workload_kernels):
    assert len(workload_kernels) > len(families.FAMILIES)
    # The stand-in would take minutes to run these, so their kernels are only written out.
    others = (WORKLOADS[name]() for name in names)
    sources = [sk.inspect(w.model, w.x, w.y, batch_size=w.batch_size).source for w in others]
    registers = []
    for options, source in workload_kernels + [(workload_kernels[-1][0], source) for source in sources]:
        assert "atomic" not in source
        kept = [option for option in options if "architecture" not in option]
        log, _ = compile_with_real_nvrtc(
            source, [*kept, f"--gpu-architecture={architecture}", "--ptxas-options=-v", "--no-cache"]
        )
        spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", log)
        assert len(spills) >= source.count("\nKERNEL ") > 0
        assert set(spills) == {("0", "0")}, log
        registers += map(int, re.findall(r"Used (\d+) registers", log))
    print(f"{architecture}: {len(registers)} kernels, at most {max(registers)} registers")


WIDE = 70_000  # its square is past 2^32
LARGE_PROGRAMS = {
    "gather": (lambda a, b: sk.take(a, b.astype("int32"), 0), [(9, WIDE), (WIDE,)]),
    "scatter": (
        lambda a, b: sk.grad(lambda x: (sk.take(x, b.astype("int32"), 0) ** 2).sum())(a),
        [(WIDE, WIDE), (WIDE,)],
    ),
    "reductions": (lambda a: a.sum() + a.max(0) + sk.argmax(a, 1), [(WIDE, WIDE)]),
    "sorting": (lambda a: sk.argsort(sk.cumsum(a, 0), 0), [(WIDE, WIDE)]),
    "padding": (lambda a: sk.pad(sk.concatenate([a, a.T], 1), [(1, 2), (0, 3)], 7), [(WIDE, WIDE)]),
    "product": (lambda a, b: a @ b, [(2, WIDE, 9), (2, 9, WIDE)]),
    "product of broadcasts": (
        lambda a: sk.broadcast_to(a, (2, WIDE**2)) @ sk.broadcast_to(a.T, (WIDE**2, 2)),
        [(2, 1)],
    ),
}


@pytest.mark.parametrize("name", LARGE_PROGRAMS)
def test_positions_past_32_bits_do_not_overflow(name):
    """The arrays are too large to make here, so the kernels are only compiled."""
    function, shapes = LARGE_PROGRAMS[name]
    program = Program(lambda inputs: [function(*inputs)], [Spec(shape, "float32") for shape in shapes])
    source = program.summarize().source
    assert "typedef i64 idx;" in source
    assert "out of range" not in compile_with_real_nvrtc(source, ["--no-cache"])[0]


@pytest.mark.parametrize(("name", "file"), [("opencl:0", "kernels.cl"), ("cuda:0", "kernels.cu")])
def test_a_dump_has_the_generated_source(name, file, tmp_path):
    script = "import stoker as sk; sk.tanh(sk.array([1.0, 2.0])).numpy()"
    stand_in.run_with(script, STOKER_DEVICE=name, STOKER_DUMP=str(tmp_path))
    assert any("tanh(" in source.read_text() for source in tmp_path.glob(f"*/{file}"))
