"""Simulated scans with their true labels, painted in torch from deformed real anatomy."""
