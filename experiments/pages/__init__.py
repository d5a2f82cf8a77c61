"""The generated parts of the pages in docs/.

A module that is named after a page has a function `blocks`, which returns that page's generated
text by the name of its marker.
"""
