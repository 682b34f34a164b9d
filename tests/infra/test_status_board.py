"""What a person is told while work goes on."""

import io
import queue

from rich.console import Console

from swe_flywheel.infra import status_board
from swe_flywheel.infra.status_board import Status, StatusBoard, summarise


def test_one_line_has_the_count_the_note_the_time_left_and_the_activities():
    bar = Status("Mining shop", total=5, note=lambda: "3 rejected", done=2, began=0)
    line = summarise([bar, Status("admitting commit 1a2b", began=110)], now=120)
    assert line == "Mining shop: 2/5, 3 rejected, about 3 min left. Now: admitting commit 1a2b (10 s)"


def test_steps_that_were_stored_already_do_not_shorten_the_time_left():
    bar = Status("Mining shop", total=12, done=11, done_at_once=10, began=0)
    assert bar.describe(now=60).endswith("about 60 s left")


def test_a_status_shows_no_login_and_no_escape():
    line = Status("fetching https://me:hunter2@host.invalid/a\x1b[31m").describe(now=0)
    assert "hunter2" not in line and "\x1b" not in line


def test_a_log_gets_lines_though_nothing_advances(monkeypatch):
    monkeypatch.setattr(status_board, "_TICK_SECONDS", 0.005)
    monkeypatch.setattr(status_board, "REPORT_SECONDS", 0.01)
    lines = queue.Queue()
    with StatusBoard(Console(file=io.StringIO()), lines.put).showing(Status("building shop")):
        assert lines.get(timeout=60).startswith("Now: building shop (")


def test_a_terminal_shows_the_board_itself():
    screen = io.StringIO()
    with StatusBoard(Console(file=screen, force_terminal=True), print).showing(Status("Hardening", total=4, done=1)):
        assert "Hardening: 1/4" in screen.getvalue()
