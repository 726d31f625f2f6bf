"""Chance that leaves nothing out."""

import random


class Deck:
    """Deals every card once, in a seeded order, before it deals any again."""

    def __init__(self, cards, seed, first=()):
        """A pass through `first` comes before all others."""
        self._cards = list(cards)
        self._dice = random.Random(seed)
        self._left = self._dice.sample(first, len(first))

    def deal(self):
        if not self._left:
            self._left = self._dice.sample(self._cards, len(self._cards))
        return self._left.pop()
