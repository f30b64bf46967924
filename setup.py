"""Builds the C kernel. All other metadata is in pyproject.toml."""

import glob
import os
import sys

from setuptools import Extension, setup

# From 3.11 on, the limited API has the buffer protocol, and one build serves every later Python.
IS_LIMITED = sys.version_info >= (3, 11)
# Without the last flag, loops that select between floats are not vectorised. It changes no result.
FLAGS = ["/O2", "/std:c11"] if os.name == "nt" else ["-O3", "-std=c11", "-fno-trapping-math"]

setup(
    ext_modules=[
        Extension(
            "tfmetrics.kernel.native",
            sorted(glob.glob("tfmetrics/kernel/*.c")),
            depends=["tfmetrics/kernel/kernel.h"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_LIMITED else [],
            extra_compile_args=FLAGS if os.name == "nt" else [*FLAGS, "-fvisibility=hidden"],
            py_limited_api=IS_LIMITED,
            optional=True,  # Without a compiler, NumPy does the same work more slowly.
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if IS_LIMITED else {},
)
