"""Flower's runtime: its `Grid`, the records that it carries, and our launcher."""
