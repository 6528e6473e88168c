"""Random Python programs against plain Python. Run as a module, it makes a long run:

python -m tests.capture.test_python_programs FIRST_SEED COUNT [--interpret]
"""

import contextlib
import copy
import io
import os
import re
import sys
import warnings
from collections import Counter
from random import Random

import pytest

import canela
from tests.capture.python_programs import defined, draw_calls, draw_source
from tests.capture.twins import described, outcome


def observed(function, arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = outcome(function, *arguments)
    text = f"{result!r}, leaving {arguments!r}, after {printed.getvalue()!r}"
    return text, (described(result), described(arguments), printed.getvalue())


def run(seed):
    """Compares one program's calls. Returns why it ran in Python, or "" if it never did."""
    random = Random(seed)
    source, calls = draw_source(random), draw_calls(random)
    function = defined(source)
    # Errors take another way under `strict`.
    jitted = canela.jit(function, strict=seed % 2 == 1)
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", canela.FallbackWarning)
        for plain, other in zip(copy.deepcopy(calls), copy.deepcopy(calls), strict=True):
            shown, (wanted, want) = repr(plain), observed(function, plain)
            try:
                found, got = observed(jitted, other)
            except canela.CanelaError as refusal:
                assert jitted.strict or isinstance(refusal, canela.RareOutcomeError), source
                caught.append(refusal)
                break
            assert got == want, f"\n{source}\ncalled with {shown}\ngives {found}\nnot {wanted}"
    causes = [str(getattr(each, "message", each)) for each in caught]
    assert not any("fault in Canela" in cause for cause in causes), f"\n{source}\n{causes}"
    return re.split(r":\d+: ", causes[0], maxsplit=1)[-1].splitlines()[0] if causes else ""


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_random_programs_do_what_python_does(lenient, first):
    causes = [run(seed) for seed in range(first, first + 20)]
    assert causes.count("") >= 10


if __name__ == "__main__":
    from canela.frontends.numpy import jit
    from tests.capture.uncompiled import interpreted_program

    os.environ.pop("CANELA_STRICT", None)
    if "--interpret" in sys.argv:
        jit.compile_graph = interpreted_program
    start, count = map(int, sys.argv[1:3])
    tally = Counter()
    for seed in range(start, start + count):
        try:
            tally[run(seed)[:70] or "compiled"] += 1
        except Exception as error:
            tally["FAILED"] += 1
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(*(f"{number:7} {cause}" for cause, number in tally.most_common(25)), sep="\n")
