"""Numbers from labels and landmarks. None rests on anything that is not `found`."""
