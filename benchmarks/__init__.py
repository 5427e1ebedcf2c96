"""Speed and memory, each measured beside its baseline. ``make bench`` runs them all."""
