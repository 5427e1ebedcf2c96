"""Scripts that run the chapters and build the book. They are not part of the installed package."""
