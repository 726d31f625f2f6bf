"""Spare strategies: pure functions that say how many workers there should be.

A plugin is a function like `SpareStrategy`, or an object or class with such a method named `wanted_workers`.
"""

from pgherd.spare.model import BoardSnapshot, SpareLimits, SpareStrategy

__all__ = ["BoardSnapshot", "SpareLimits", "SpareStrategy"]
