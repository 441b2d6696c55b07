"""`cmfkit bench`: whole processes against the networks that users run today, on the same cores."""
