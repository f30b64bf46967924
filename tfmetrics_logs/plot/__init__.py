"""Figures of runs, and the page that every figure is drawn on."""
