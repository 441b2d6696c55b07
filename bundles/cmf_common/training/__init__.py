"""What the five learned bundles share in training: examples, patches, losses and checkpoints."""
