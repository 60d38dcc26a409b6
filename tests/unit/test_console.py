import time

from torchsmith.builders.ninja_output import Meter
from torchsmith.core import console


def test_time_left_follows_the_current_count(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with console.progress("compiling") as advance:
        for clock[0], done, total in [(40, 1, 3), (600, 3, 3), (630, 1, 4)]:
            advance(done, total)
    assert [line.split(", ")[1] for line in capsys.readouterr().err.splitlines()] == [
        "about 80 s left",
        "about 0 s left",
        "about 90 s left",
    ]


def test_cache_hits_at_the_start_do_not_shorten_the_time_left(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    hits, misses = [(step / 10, step) for step in range(1, 81)], [(68, 81), (128, 82)]
    with console.progress("compiling") as advance:
        for clock[0], done in hits + misses:
            advance(done, 100)
    assert capsys.readouterr().err.splitlines() == [
        "  compiling: 81/100, about 19 min left",
        "  compiling: 82/100, about 18 min left",
    ]


def test_no_time_is_shown_before_a_tenth_or_five_minutes(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with console.progress("compiling") as advance:
        for clock[0], done in [(60, 1), (300, 5)]:
            advance(done, 100)
    assert capsys.readouterr().err.splitlines() == ["  compiling: 1/100", "  compiling: 5/100, about 95 min left"]


def test_a_resumed_or_retried_build_counts_on_and_weighs_what_is_missing(tmp_path):
    shown = []
    meter, costs = Meter(lambda *figures: shown.append(figures)), {"done.o": 1, "short.o": 10, "long.o": 90}
    (tmp_path / "done.o").touch()
    meter.expect(costs, tmp_path)
    meter.follow("[1/2] Building CXX object short.o")
    (tmp_path / "short.o").touch()
    meter.expect({**costs, "long.o": 40, "cut.o": 50}, tmp_path)
    meter.follow("[1/2] Building CXX object long.o")
    assert shown == [(1, 2, 0.1), (2, 3, 0.5)]
