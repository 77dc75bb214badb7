"""What a shard remembers of each visitor, and the audiences that are defined over that.

- `records.py`: the record that sums up a visitor's closed sessions. Two parts have their own files:
  `mix.py` counts sessions by label, and `daily_counts.py` keeps the counters by day.
- `profiles.py`: a record together with the visitor's open sessions, as named fields.
- `rules.py`: an SQL condition over those fields.
- `selection.py`: which visitors an export or a count is about.
- `audiences.py`: who meets each rule, and who has entered or left.
- `control.py`, `trials.py`, `lift.py`: who is held out, what both groups did since they entered,
  and what that shows.
- `roster.py`: keeps the records and the audiences in step, and drops visitors from both.

It may import `segments`, `sessions` and the layers below them.
"""
