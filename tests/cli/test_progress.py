import io
import threading

from tuckerops.cli import console


def test_a_stage_that_reports_nothing_still_shows_that_it_runs(monkeypatch):
    written = threading.Event()

    class Log(io.StringIO):
        def flush(self):
            if self.getvalue():
                written.set()

    monkeypatch.setattr("sys.stderr", log := Log())
    monkeypatch.setattr(console, "_LOG_INTERVAL", 0)
    monkeypatch.setattr(console, "_TICK", 0.001)
    with console.progress("training"):
        assert written.wait(60)
    assert log.getvalue().startswith("training: starting [")
