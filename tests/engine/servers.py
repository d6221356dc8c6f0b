"""Scripts for ``ModelServer`` that have a limited capacity, or hold their replies back."""

import threading
import time

from model_server import refuse


class Gate:
    """Answers the first ``free`` requests at once, and holds the others until it opens."""

    def __init__(self, script, *, free=0, opens_at=None):
        self.script, self.free, self.opens_at = script, free, opens_at
        self.open = threading.Event()
        self.held = self.most = 0
        self.answered = []
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            self.free -= 1
            passes = self.free >= 0
            self.held += 1
            self.most = max(self.most, self.held)
            if self.held == self.opens_at:
                self.open.set()
        if not passes:
            self.open.wait(120)
        with self._lock:
            self.held -= 1
            self.answered.append(request)
        return self.script(request)


class Slots:
    """Works on ``size`` requests at once. It refuses the others, or has them queue.

    Until it has had ``expects`` at once, no reply leaves while requests keep coming. So ``most`` shows how many the
    client is willing to have under way, and not how fast a busy machine lets it send them.
    """

    def __init__(self, script, size, seconds, *, queues=False, expects=0, retry_after=1):
        self.script, self.size, self.seconds, self.queues = script, size, seconds, queues
        self.expects, self.retry_after, self._last_arrival = expects, retry_after, 0.0
        self.refused = self.most = self.present = 0
        self.spans = []
        self._free = threading.Semaphore(size)
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            self._last_arrival = time.monotonic()
            if self.present >= self.size and not self.queues:
                self.refused += 1
                return refuse(429, "Too many requests at once.", headers={"Retry-After": str(self.retry_after)})
            self.present += 1
            self.most = max(self.most, self.present)
        with self._free:
            started = time.monotonic()
            time.sleep(self.seconds)
            while self.most < self.expects and time.monotonic() < self._last_arrival + self.seconds / 2:
                time.sleep(0.1)
        with self._lock:
            self.present -= 1
            self.spans.append((started, time.monotonic()))
        return self.script(request)

    @property
    def fill(self):
        """The share of its slots in use, from the first request to the last reply."""
        whole = max(end for _, end in self.spans) - min(start for start, _ in self.spans)
        return sum(end - start for start, end in self.spans) / (whole * self.size)


class SharedSpeed:
    """Divides one speed among all its requests, as a full batching server does. Alone, a reply takes ``seconds``."""

    def __init__(self, script, seconds):
        self.script, self.seconds = script, seconds
        self._present = set()

    def __call__(self, request):
        self._present.add(id(request))
        left = self.seconds
        while left > 0:
            started = time.monotonic()
            time.sleep(0.02)
            left -= (time.monotonic() - started) / len(self._present)
        self._present.remove(id(request))
        return self.script(request)
