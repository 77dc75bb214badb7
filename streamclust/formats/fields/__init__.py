"""Parsers for the text of single fields: times, amounts, addresses, ids, requests and fixed words.

Each takes a whole column at once. They import only `columns`.
"""
