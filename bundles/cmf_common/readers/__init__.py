"""One reader a format. `cmf_common.scans` chooses among them."""
