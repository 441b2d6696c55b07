"""Results against labels: what `evaluate.json` and `cmfkit evaluate` share."""
