"""A scan and a tracing become a dense canal label (the canal paper, section 4.2.1)."""
