"""`cmfkit import`: users' labelled scans, checked and converted into a data list."""
