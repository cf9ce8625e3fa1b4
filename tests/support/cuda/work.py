"""Queued work as a graph, of which nothing runs until the host waits for it."""

import threading


class Work:
    """Runs after `previous`, in its own stream, and after `awaited`, in another."""

    def __init__(self, action=None, previous=None, awaited=None, capture=None):
        self.action = action
        self.needs = [work for work in (previous, awaited) if work]
        self.capture = capture
        self.done = False
        self.lock = threading.Lock()


def in_order(last, reverse):
    """The unfinished work that `last` depends on, and nothing else.

    Where streams meet, the other one runs as late as it can: a result read too early is stale.
    With `reverse` it runs first: work that should have waited finds its input missing."""
    order, seen, stack = [], set(), [(last, False)] if last else []
    while stack:
        work, expanded = stack.pop()
        if expanded:
            order.append(work)
        elif not work.done and work not in seen:
            seen.add(work)
            stack.append((work, True))
            stack.extend((need, False) for need in (work.needs if reverse else work.needs[::-1]))
    return order


def finish(last, reverse):
    for work in in_order(last, reverse):
        with work.lock:
            action, work.action = work.action, None
            if action:
                action()
            work.done, work.needs = True, []
