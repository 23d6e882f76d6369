"""Figures derived from a network: costs, receptive fields and differences."""
