"""The built-in tools and handlers, which `catalog` lists.

A tool's name, docstring, parameter names, results and call errors are all sent to the model, so
rewording any of them changes the prompt.
"""
