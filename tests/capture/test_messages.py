"""`print`, logging and warnings happen when Python's would, with text that holds arrays' values."""

import logging
import sys

import numpy as np
import pytest

import canela
from tests.capture.twins import assert_twins, outcome

X = np.array([0.5, -2.0, 3.25])


class Listener:
    """Notes what an array holds at each write."""

    def __init__(self, watched):
        self.watched, self.heard = watched, []

    def write(self, text):
        self.heard.append((text, self.watched.tolist()))


def assert_prints_alike(capsys, function, *calls):
    jitted, outputs = canela.jit(function), []
    for run in (function, jitted):
        results = [repr(outcome(run, *call))[:10] for call in calls]
        outputs.append((results, capsys.readouterr()))
    assert outputs[0] == outputs[1] and any(outputs[0][1])
    return jitted


def test_every_way_of_formatting(capsys):
    def function(x):
        y, total = x * 2, x.sum()
        line = f"{y} {total:8.3f} {total!r} {x.argmax():03d} {max(0, x[1])} {[total, (y,)]}"
        y += 1
        print(line + "!", "%.2f of %s" % (total, y), "{0:.1e} {k}".format(total, k=y > 1))  # noqa: UP031, UP032
        print(
            str(y), repr(total), ", ".join(f"{v:.1f}" for v in y), f"{x[0] * 1j}", file=sys.stderr
        )

    assert_prints_alike(capsys, function, [X], [-X])


def test_a_scalar_loop_that_prints_stays_one_kernel(capsys):
    def function(x):
        total = np.float32(0)
        for i in range(len(x)):
            total += x[i]
            if i % 40 == 0:
                print(f"step {i}: {total:.2f}", total > 99)
        return x[int(total)]

    x = np.arange(200, dtype=np.float32)
    jitted = assert_prints_alike(capsys, function, [x], [x * 0])
    assert jitted.compile(x).loops[0].kernel is not None


def test_the_listener_sees_the_writes_before_each_message_and_no_later_ones():
    def function(x, stream):
        print("start", file=stream)
        while x.max() < 50:
            x *= 2
            print(x[:2], file=stream)
        x[0] = 0

    jitted, heard = canela.jit(function), []
    for run in (function, jitted, jitted):
        run(x := X.copy(), stream := Listener(x))
        heard.append(stream.heard)
    assert heard[0] == heard[1] == heard[2] and jitted.compilations == 1


def test_numbers_that_are_only_shown_do_not_compile_again(capsys):
    def function(x, step, rate):
        print(f"step {step} at {rate:.3f}: {x.sum() * rate}")

    calls = [(X, step, 1 / (1 + step)) for step in range(9)]
    assert assert_prints_alike(capsys, function, *calls).compilations <= 3


def test_messages_keep_their_order_after_a_replayed_effect(capsys):
    log = []

    def function(x):
        log.append(1)
        print("before")
        for i in range(int(x[2])):
            print(i)
        print("after")

    assert_prints_alike(capsys, function, [X])


def test_logging_and_warnings_in_a_loop(caplog):
    def function(x):
        for i in range(int(x[2])):
            logging.getLogger("user").warning(f"{x[i]:.1f} is %d of %s", i, x)

    canela.jit(function)(X)
    got = [(record.getMessage(), record.lineno, record.funcName) for record in caplog.records]
    caplog.clear()
    function(X)
    assert got == [
        (record.getMessage(), record.lineno, record.funcName) for record in caplog.records
    ]


def test_text_that_a_branch_extends_and_a_list_that_a_loop_fills(capsys):
    def function(x):
        kept = []
        for value in x:
            line = f"{value:.1f}"
            if value > 0:
                line += f" is kept beside {len(kept)}"
                kept.append(value)
            print(line, kept)

    assert_prints_alike(capsys, function, [np.tile(X, 20)])


def test_text_can_be_returned_and_stored():
    def function(x, log):
        log.append(f"{x.min():.1f}")
        return f"mean {x.mean()}", isinstance(f"{x}", str)

    assert_twins(function, (X, []), (-X, []))


@pytest.mark.parametrize(
    "use", [len, bool, str.upper, lambda s: s == "1", lambda s: {"a": 1}.get(s)]
)
def test_any_other_use_of_such_text_is_refused(use):
    with pytest.raises(canela.CanelaError):
        canela.jit(lambda x: use(f"{x.sum()}"))(X)


def test_a_profile_prints_nothing(capsys):
    canela.jit(lambda x: print(x * 2)).explain(X, profile=True)
    assert capsys.readouterr().out == ""
