"""The commands of ``vduq``."""
