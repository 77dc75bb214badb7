"""From events to clicks. Each event is judged alone, so this needs no state.

- `filters.py`: the entry point, and every reason for leaving an event out.
- `agents.py`: devices and crawlers, by user agent.
- `pages.py`: the names of pages, with `urls.py`, `tokens.py` and `emails.py`.
- `channels.py`: where a click came from.

Of `sessions` it imports only `clicks.py` and `patterns.py`. It may import the layers below.
"""
