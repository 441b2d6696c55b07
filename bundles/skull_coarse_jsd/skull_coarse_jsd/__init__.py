"""Coarse bones, and the bone and face landmarks (SkullEngine, section 2.1)."""
