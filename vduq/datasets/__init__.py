"""Data: the toy problems, the public benchmarks in their publishers' formats, and your own tables."""

from vduq.datasets.toy import grid, sinusoid, sinusoid_function, two_moons

__all__ = ["grid", "sinusoid", "sinusoid_function", "two_moons"]
