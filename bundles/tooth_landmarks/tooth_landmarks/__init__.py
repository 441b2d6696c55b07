"""The tooth landmarks, in a crop placed by the bone landmarks (SkullEngine, section 2.2)."""
