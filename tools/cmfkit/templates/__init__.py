"""Builds the simulator's anatomy from public label maps and CTs: `cmfkit templates`."""
