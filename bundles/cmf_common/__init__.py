"""What two or more cmfkit bundles need. Every position is in LPS millimetres unless its name says otherwise."""

__version__ = "0.11.0"
