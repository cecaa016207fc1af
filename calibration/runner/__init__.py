"""Runs a workload on a real card, with synthetic kernels of the lengths that it states."""
