"""Lets tools that look for setup.py build the package; the metadata is in pyproject.toml."""

from setuptools import setup

setup()
