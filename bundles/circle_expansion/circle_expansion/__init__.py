"""A tracing becomes a tube (the canal paper, section 4.1)."""
