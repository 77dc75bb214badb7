"""Parsers for the text of single fields: times, amounts, addresses, ids and request lines.

Each takes a whole column at once. They import only `columns`.
"""
