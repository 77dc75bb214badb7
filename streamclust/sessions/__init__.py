"""From events to sessions.

- `intake/`: filters the events, and makes clicks (`clicks.py`) of those that pass.
- `event_time/`: how far time has come, which decides when a session is over.
- `open_sessions.py`: the entry point. It applies `erasures.py`, `repeats.py` and `bots.py`.
- `identities.py` and `links.py`: find the visitor of a click that has only a user id.
- `sessionizer.py` and `chains.py`: group clicks into sessions, and close them.
- `visits.py`: puts each session's clicks in order.
- `features.py`: measures them, and defines what a view and a bounce are.
- `blocks.py` and `forwarding.py`: clicks on their way from one worker to another.
- `orders.py`: knows an order that is reported again.
- `batch.py`: `Sessions`, the result, with their `counts.py` of events by name
  and their `steps.py`, which keep the order of those events.
- `recount.py`: other counters, or another outcome, for sessions that have closed.

It may import `formats`, `settings` and the layers below them, but not `segments` or `engine`.
"""
