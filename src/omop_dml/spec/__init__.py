"""Frozen models of what the user asks for. No input or output."""
