"""Errors that explain themselves: about custom functions, and about memory."""
