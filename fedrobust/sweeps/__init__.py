"""Runs every cell of a manifest's grid, each into a folder of its own."""
