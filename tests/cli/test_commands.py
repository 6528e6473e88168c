"""The `canela` command, as a user calls it."""

import contextlib
import io
import json
import os
import pickle
import pty
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import canela
from canela.cli import main
from canela.cli.system import get_threads, set_threads
from canela.exporting.writing import Exported
from canela.types.dtypes import BFLOAT16
from tests.exporting.hosts import Hosted
from tests.frontends.onnx.models import normal, parse

X, W, ROWS = normal(5, 4), normal(4, 3), np.array([4, 0])
TWO = """g (float[batch, 4] x, int64[2] rows) => (float[batch, 3] file, float[2, 4] picked) {
    file = MatMul(x, w)
    picked = Gather(x, rows)
}"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(TWO, w=W), "two.onnx")
    onnx.save(parse("g (float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }"), "one.onnx")
    np.savez("in.npz", x=X, rows=ROWS)
    np.save("x.npy", X)
    np.save("rows.npy", ROWS)
    yield
    set_threads(None)


@pytest.fixture
def command(capsys):
    def run(line):
        status, captured = main(line.split()), capsys.readouterr()
        assert (status, captured.err) == (0, "")
        return json.loads(captured.out) if "--json" in line else captured.out

    return run


SAVERS = {
    "plain": np.savez,
    "compressed": np.savez_compressed,
    "fortran": lambda path, x, rows: np.savez(path, x=np.asfortranarray(x), rows=rows),
    "big-endian": lambda path, x, rows: np.savez(path, x=x.astype(">f4"), rows=rows.astype(">i8")),
}


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_run_reads_archives_however_they_were_saved(command, save):
    save("in.npz", x=X, rows=ROWS)
    result = command("run two.onnx --input in.npz --output out.npz --json")
    assert result["outputs"]["file"] == {"dtype": "float32", "shape": [5, 3]}
    with np.load("out.npz") as outputs:
        np.testing.assert_allclose(outputs["file"], X @ W, atol=1e-6)
        np.testing.assert_array_equal(outputs["picked"], X[ROWS])


@pytest.mark.parametrize("option", ["x=x.npy", "x.npy", "x=in.npz", "lr=1.npz", "x=lr=1.npz"])
def test_run_takes_one_array_with_or_without_its_name(command, option):
    np.savez("lr=1.npz", X)
    command(f"run one.onnx --input {option} --output y.npy --threads 3")
    np.testing.assert_array_equal(np.load("y.npy"), -X)
    assert get_threads() == 3


def test_run_without_an_output_prints_the_values(command):
    text = command("run two.onnx -i x=x.npy -i rows=rows.npy")
    assert "picked: float32[2, 4]" in text and f"{X[4, 0]:.4f}"[:-1] in text


def test_bfloat16_survives_the_file_format(command):
    onnx.save(parse("g (bfloat16[5, 4] x) => (bfloat16[5, 4] y) { y = Neg(x) }"), "half.onnx")
    np.save("x.npy", X.astype(BFLOAT16))
    command("run half.onnx -i x.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy").view(BFLOAT16), -X.astype(BFLOAT16))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run two.onnx -i objects.npz", "pickled objects, which are never loaded"),
        ("run one.onnx -i pickle.npy", "not a .npy or .npz file"),
        ("run one.onnx -i empty.npy", "not a .npy or .npz file"),
        ("run two.onnx -i short.npz", "short.npz is damaged"),
        ("run one.onnx -i short.npy", "short.npy is damaged"),
        ("run one.onnx -i notes.npz", "'notes.txt', which is not an array"),
        ("run one.onnx -i absent.npy", "absent.npy: No such file"),
        ("run one.onnx -i z=x.npy", "there is no input 'z'"),
        ("run one.onnx -i x=rows.npy", "is int64, but the model takes float32"),
        ("run two.onnx -i x.npy", "--input NAME=x.npy"),
        ("run two.onnx -i x=x.npy", "input 'rows' is missing"),
        ("run two.onnx -i in.npz -i x=x.npy", "given twice"),
        ("run two.onnx -i x=x.npy -i rows=far.npy -o old.npz", "index 9 is out of bounds"),
        ("run two.onnx -i in.npz -o y.npy", "cannot hold 2 outputs"),
        ("run two.onnx -i in.npz -o in.npz", "also read by this command"),
        ("run two.onnx -i in.npz -o absent/out.npz", "no folder absent for out.npz"),
        ("run two.onnx -i in.npz -o .", "Is a directory"),
        ("run two.onnx -i in.npz --threads 0", "number of threads is 0"),
        ("run two.onnx -i in.npz --target tpu", "there is no target 'tpu'"),
        ("run in.npz", "in.npz"),
        ("run absent.onnx", "absent.onnx"),
        ("run", "Missing argument"),
        ("fly", "No such command"),
        ("cache drop", "'drop'"),
        ("bench two.onnx --size rows=3", "no dynamic size 'rows'; it has ['batch']"),
        ("bench two.onnx --size batch=-1", "--size batch=8"),
        ("bench two.onnx -i in.npz --size batch=3", "batch=5, unlike --size"),
        ("export two.onnx -o c --name a-b", "'a_b'"),
        ("export two.onnx -o x.npy", "x.npy: File exists"),
        ("explain two.onnx --html two.onnx", "also read by this command"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(capsys, line, words):
    np.savez("objects.npz", x=np.array([Trap()]))
    np.save("far.npy", [0, 9])
    contents = {"pickle.npy": pickle.dumps(Trap()), "empty.npy": b"", "old.npz": b"kept"}
    contents |= {"short.npz": Path("in.npz").read_bytes()[:-30]}
    contents |= {"short.npy": Path("x.npy").read_bytes()[:-3]}
    for name, data in contents.items():
        Path(name).write_bytes(data)
    with zipfile.ZipFile("notes.npz", "w") as archive:
        archive.writestr("notes.txt", "text")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(line.split()) != 0
    out, error = capsys.readouterr()
    assert out == "" and error.count("\n") == 1 and error.startswith("canela: error: ")
    assert words in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_names_cannot_drive_the_terminal(command):
    model = onnx.load("one.onnx")
    model.graph.output[0].name = model.graph.node[0].output[0] = "[red]\x1b[2J"
    onnx.save(model, "one.onnx")
    assert command("run one.onnx -i x.npy").startswith(r"[red]\x1b[2J: float32")


def test_bench_times_the_kernels_and_agrees_with_onnx_runtime(command):
    result = command("bench two.onnx --size batch=7 --seconds 0 --threads 1 --json")
    assert result["inputs"]["x"]["shape"] == [7, 4] and result["threads"] == 1
    assert result["canela"]["runs"] == result["onnxruntime"]["runs"] == 3
    assert result["onnxruntime"]["difference"] < 1e-6
    assert result["kernels"] and all(kernel["runs"] == 1 for kernel in result["kernels"])


def test_bench_goes_on_without_onnx_runtime(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    text = command("bench one.onnx --seconds 0")
    assert "median, ms" in text and "pip install onnxruntime" in text


def test_explain_gives_the_models_own_explanation(command):
    explanation = canela.onnx.load("two.onnx").explain(x=X, rows=ROWS)
    assert command("explain two.onnx --size batch=5").strip() == str(explanation).strip()
    result = command("explain two.onnx -i in.npz --html page.html --json")
    assert len(result["kernels"]) == len(explanation.program.kernels)
    assert Path("page.html").read_text(encoding="utf-8") == explanation.html()


@pytest.mark.parametrize(
    ("options", "fixed"),
    [
        ("", False),
        ("--size batch=5", True),
        ("-i in.npz", True),
        ("-i in.npz --dynamic batch", False),
    ],
)
def test_export_fixes_the_sizes_that_it_is_given(command, options, fixed):
    os.rename("two.onnx", "program.onnx")
    result = command(f"export program.onnx --output c/d {options} --json")
    assert sorted(os.listdir("c/d")) == ["program.h", "program.o"]
    files = {key: Path(result[key]) for key in ("header", "object")}
    program = Hosted(Exported(**result | files))
    assert ("program_run(const float *in_x" in program.header) == result["fixed"] == fixed
    np.testing.assert_allclose(program(X, ROWS)[0], X @ W, atol=1e-6)


def test_info_names_each_target_and_the_cure_for_a_missing_package(command, monkeypatch):
    monkeypatch.setenv("CANELA_CPU_FEATURES", command("info --json")["processor"]["runs"][-1])
    monkeypatch.setitem(sys.modules, "dask", None)
    text = command("info")
    assert "target cpu" in text and 'pip install ".[dask]"' in text
    assert f"{os.environ['CANELA_CPU_FEATURES']}:" in text


def test_cache_measures_and_clears(command, monkeypatch):
    monkeypatch.setenv("CANELA_CACHE_DIR", "cache")
    command("run one.onnx -i x.npy")
    entries = [*Path("cache").glob("*/*")]
    size = sum(path.stat().st_size for path in entries)
    assert command("cache --json")["bytes"] == size > 0
    assert command("cache clear --json") == {"folder": "cache", "bytes": 0, "cleared_bytes": size}
    assert not any(map(Path.exists, entries))


@pytest.mark.parametrize(("missing", "extra"), [("typer", "cli"), ("onnx", "onnx")])
def test_a_missing_extra_gives_its_cure(missing, extra):
    script = f"import runpy, sys; sys.modules[{missing!r}] = None; runpy.run_module('canela')"
    done = subprocess.run([sys.executable, "-c", script, "run", "one.onnx"], capture_output=True)
    assert done.returncode == 1 and done.stderr.count(b"\n") == 1
    assert f'pip install ".[{extra}]"'.encode() in done.stderr


def test_a_terminal_shows_progress_and_a_pipe_only_the_result():
    reader, terminal = pty.openpty()
    line = [sys.executable, "-m", "canela", "run", "one.onnx", "-i", "x.npy", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=terminal, env=environment) as child:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(reader, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                shown += chunk
        assert [*json.load(child.stdout)["outputs"]] == ["y"]
    assert b"Compiling" in shown


@pytest.mark.parametrize("line", ["run m.onnx -i x.npy -o", "explain m.onnx --html"])
@pytest.mark.parametrize("output", ["m.data", "link.npz"])
def test_external_data_is_never_overwritten(capsys, line, output):
    model = parse("g (float[n, 4] x) => (float[n, 3] y) { y = MatMul(x, w) }", w=W)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    os.symlink("m.data", "link.npz")
    assert main([*line.split(), output]) == 1
    assert "also read by this command" in capsys.readouterr().err
    assert Path("m.data").read_bytes() == W.tobytes()


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_inputs_and_outputs_may_be_pipes(command, save):
    content, (source, feed) = io.BytesIO(), os.pipe()
    save(content, X)
    with open(feed, "wb") as file:
        file.write(content.getvalue())
    os.mkfifo("y.npy")
    with open(source), open(os.open("y.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as sink:
        command(f"run one.onnx -i /dev/fd/{source} -o y.npy")
        np.testing.assert_array_equal(np.load(io.BytesIO(sink.read())), -X)


@pytest.mark.parametrize(
    ("line", "guess"), [("bench --seconds 0", 1), ("explain", 1), ("export -o c", 64)]
)
def test_a_failure_on_invented_sizes_says_so(capsys, command, line, guess):
    text = "g (float[batch, 1, length] x) => (float[] y) { y = Conv(x, w) }"
    onnx.save(parse(text, w=normal(2, 1, 100)), "long.onnx")
    assert main(f"{line} long.onnx --size batch=2".split()) == 1
    error = capsys.readouterr().err
    assert "Conv node y" in error and f"made up length={guess}." in error
    assert "--size length=N" in error and "batch" not in error
    command(f"{line} long.onnx --size length=100")


def test_a_failure_on_invented_values_says_so(capsys):
    text = "g (int64[2] rows) => (float[2, 3] y) { y = Gather(w, rows) }"
    onnx.save(parse(text, w=W[:1]), "rows.onnx")
    assert main(["bench", "rows.onnx"]) == 1
    error = capsys.readouterr().err
    assert "index 1 is out of bounds" in error and "made up the values of ['rows']" in error
