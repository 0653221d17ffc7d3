"""Histories held in lists, for the pure evaluator."""

from provenance_plugin.rules.language.evaluate import Item, Summary


def item(element):
    return Item(element["key"], element["stamp"], element, element.get("n"))


def summary(elements):
    times = {
        name: (min(e[clock] for e in elements), max(e[clock] for e in elements))
        for name, clock in (("ts", "ts"), (None, "stamp"))
    }
    return Summary(times, {e["key"] for e in elements})


class Listed:
    """Offers blocks with their summaries, and counts the elements that it had to read."""

    def __init__(self, past, block=4):
        self.past, self.block, self.read = past, block, 0

    def __call__(self, wanted):
        for end in range(len(self.past), 0, -self.block):
            block = self.past[max(0, end - self.block) : end]
            if wanted(summary(block)):
                self.read += len(block)
                yield from map(item, reversed(block))


def numbers(selection):
    return [chosen.origin for chosen in reversed(selection.items)]
