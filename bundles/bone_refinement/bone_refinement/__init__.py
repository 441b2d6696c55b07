"""Bones at high resolution, thin bone kept (SkullEngine, section 2.2)."""
