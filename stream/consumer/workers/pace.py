"""Whether one worker is enough for now.

Each worker that is caught up calls most shards many times a second. So on a calm stream, more
workers only make Redis busier and events later.
"""

SPREAD_LAG = 50_000  # offsets
CALM_EVENTS_PER_S = 20_000  # well under what one worker takes in any format
FIRST_CALM_S, MAX_CALM_S = 5, 600


class Pace:
    def __init__(self) -> None:
        self.needs_all = True  # a consumer often starts with a backlog
        self._calm_s = FIRST_CALM_S  # that must pass before the others rest
        self._last: tuple[float, int] | None = None
        self._busy_at_s = 0.0

    def note(self, now_s: float, lag: int, ends: int) -> None:
        """`ends` is the sum of the end offsets of the consumer's partitions."""
        last, self._last = self._last, (now_s, ends)
        if not last or lag > SPREAD_LAG or ends - last[1] > CALM_EVENTS_PER_S * (now_s - last[0]):
            self._busy_at_s = now_s
        if lag > SPREAD_LAG and not self.needs_all:
            # Each change costs a reload, so a stream that keeps changing gets fewer of them.
            self.needs_all, self._calm_s = True, min(2 * self._calm_s, MAX_CALM_S)
        elif now_s - self._busy_at_s >= self._calm_s:
            self.needs_all = False
