"""Runs a script unchanged, and records or replays its calls of compiled functions."""
