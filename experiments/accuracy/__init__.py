"""How well models grade: recording results, and comparing encoders and options."""
