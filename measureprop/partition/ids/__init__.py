"""Numbering node ids."""
