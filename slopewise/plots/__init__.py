"""Figures. Importing this package loads matplotlib, so the rest of slopewise does so only on demand."""
