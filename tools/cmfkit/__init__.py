"""The `cmfkit` command: the chain of bundles, and the tools around it."""
