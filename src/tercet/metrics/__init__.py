"""Exact measures of labelled vectors, wherever they came from."""

KS = (1, 5, 10, 20, 50, 100)
