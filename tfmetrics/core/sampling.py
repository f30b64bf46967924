"""Which values a window keeps when one step offers more than it holds.

The values are cut into as many equal stretches as the window has places, and one is taken from
each. So the sample spans the batch. Where in its stretch each is taken depends on a clock, which
gives every value the same chance over time, and on its place, so that tasks which repeat along the
batch do not line up with it. It is all integer arithmetic, and the same on every device.
"""

from tfmetrics.core.arrays import Array, Arrays

_PRIME = 2**31 - 1
_JITTER = 1024


def sampled_ranks(xp: Arrays, places: Array, count: Array, size: int, clock: Array) -> Array:
    """The rank among `count` values of the one for each of the `places`, from 0 to `size - 1`.

    All are int64. Ranks rise strictly with the places, and are the places if all the values fit.
    """
    count = xp.maximum(count, size)
    # From one place to the next this grows by at most `count - size`, so none is taken twice.
    drift = (count - size) * (places * _JITTER + _scrambled(places) % _JITTER) // (2 * _JITTER)
    return (places * count + (_scrambled(clock) - drift) % count) // size


def _scrambled(number: Array) -> Array:
    shifted = (number + 1234567) % _PRIME
    return shifted * shifted % _PRIME * 48271 % _PRIME
