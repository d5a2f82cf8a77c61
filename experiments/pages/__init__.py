"""The tables of the manual. Each module has a `blocks` function, for the page of its name."""
