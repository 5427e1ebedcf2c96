"""Saving and loading ``.vduq`` files: one safetensors file, with versioned JSON metadata and no pickle."""

from vduq.storage.file import load, save

__all__ = ["load", "save"]
