"""The parts of a Model that label sessions.

- `labels.py`: the fields of a label.
- `traits.py`: the features that sessions are clustered on. `wording.py` puts them into words.
- `behaviour.py`: the segment of a closed session.
- `forecast.py`: the segment that an open session will probably end in.
- `chance.py`: the chance that it will convert, from the inputs of `moments.py`.
- `interests.py`: the interest of a session, which is one of `sections.py` or a group of pages.
- `folders.py`: the folders of a page or a category, less the words of `page_words.py`.

It imports nothing else of `segments`, only `sessions` and the layers below.
"""
