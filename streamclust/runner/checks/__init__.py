"""Tells the user when the input can't be what was meant, such as an outcome that never occurs.

- `observer`: the entry point. It watches the events go by, and gives each finding once.
- `rules` and `fields`: the counters, outcome and mapped fields that match nothing.
- `traffic`: no page views, one visitor with most of the events, and times that are all equal.
- `findings`: what a finding is, and how many events it takes to give one.
- `names`: the names that occur, and which of them are near another or look like a known kind.

Nothing here is stored, and nothing here changes what the engine does.
"""
