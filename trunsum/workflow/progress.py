"""The display of a training run's progress, from the lines of its log."""

import logging
import sys
import time
from collections import deque
from statistics import fmean

from trunsum.runtime.progress import create_progress_bar
from trunsum.workflow.options import Flags
from trunsum.workflow.training_log import EPOCH_TAG, TRAINING_TAG, LogRecord, get_scores

logger = logging.getLogger(__name__)

_LINE_INTERVAL_SECONDS = 30
_LOSS_WINDOW = 5  # the number of logged losses in the displayed mean


class TrainingProgress:
    """A progress bar on a terminal or in a notebook, and otherwise periodic lines.

    Validation results and fairseq's warnings are printed in either case.
    """

    def __init__(self, flags: Flags) -> None:
        self._max_update = int(flags.get("max_update", 0))
        self._max_epoch = int(flags.get("max_epoch", 0))
        self._max_seconds = 3600 * float(flags.get("stop_time_hours", 0))
        self._losses: deque[float] = deque(maxlen=_LOSS_WINDOW)
        self._start: tuple[float, float] | None = None  # the first record's time and fraction
        self._next_line_time = 0.0
        self._bar = create_progress_bar(
            total=1,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            desc="starting",
            delay=0,
            dynamic_ncols=True,
            disable=not (sys.stderr.isatty() or "ipykernel" in sys.modules),
        )

    def close(self) -> None:
        self._bar.close()

    def show_log_line(self, line: str) -> None:
        if not (record := LogRecord.parse(line)):
            return
        statistics = record.parse_statistics()
        if record.level != "INFO":
            with self._bar.external_write_mode(sys.stderr):
                logger.warning("%s", record.message)
        elif record.message.startswith(("kernels: ", "early stop")):
            self._print_line(record.message)
        elif statistics and record.tag == TRAINING_TAG:
            self._show_update(statistics)
        elif statistics and record.tag != EPOCH_TAG:
            values = {"loss": statistics["loss"], **get_scores(statistics)}
            text = ", ".join(f"{label} {value:.2f}" for label, value in values.items())
            self._print_line(f"update {statistics['num_updates']:,.0f}, on {record.tag}: {text}")

    def _show_update(self, statistics: dict[str, float]) -> None:
        update, now = statistics["num_updates"], time.monotonic()
        self._losses.append(statistics["loss"])
        # The fraction of the run that is done, by whichever limit is nearest.
        fraction = max(
            count / limit if limit > 0 else 0
            for count, limit in [
                (update, self._max_update),
                (statistics.get("update", 0), self._max_epoch),  # the number of epochs
                (statistics.get("wall", 0), self._max_seconds),
            ]
        )
        fraction = min(fraction, 1)
        start_time, start_fraction = self._start = self._start or (now, fraction)
        has_other_limit = self._max_epoch or self._max_seconds
        total = f" of {self._max_update:,}" if self._max_update and not has_other_limit else ""
        text = f"update {update:,.0f}{total}, loss {fmean(self._losses):.2f}"
        if start_fraction < fraction < 1:
            seconds = (now - start_time) * (1 - fraction) / (fraction - start_fraction)
            text += f", {self._bar.format_interval(round(seconds))} left"
        if not self._bar.disable:
            self._bar.n = fraction
            self._bar.set_description_str(text)
        elif now >= self._next_line_time or fraction == 1:
            self._print_line(text)
            # The second line comes sooner, since it is the first with the time left.
            is_first_line = not self._next_line_time
            self._next_line_time = now + (1 if is_first_line else _LINE_INTERVAL_SECONDS)

    def _print_line(self, text: str) -> None:
        with self._bar.external_write_mode():
            print(text, flush=True)
