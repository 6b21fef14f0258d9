"""Figures. None uses pyplot, so none opens a window or keeps global state."""
