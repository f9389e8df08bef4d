"""Flower's `Strategy` classes, and the messages of an ordinary Flower app."""
