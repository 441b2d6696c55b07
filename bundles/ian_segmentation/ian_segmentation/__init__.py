"""Both inferior alveolar canals from a scan (the canal paper, section 4.2)."""
