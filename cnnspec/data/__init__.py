"""Weights, images and data sets."""
