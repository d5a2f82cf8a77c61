"""The one path from edits to grades, which validation uses too."""
