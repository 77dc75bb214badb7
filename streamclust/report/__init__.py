"""What people look at: the HTML page, and the plots of the `cluster` command.

- `page.py`: fills in `templates/`, for a saved report and for a daemon's page and its parts.
- `assets.py`: the style sheet and the scripts of `static/`, and the policy that allows only them.
- `notebook.py`: the page as an object that a notebook displays.
- `overview.py`: the site's totals and the period that they cover, for the page and the terminal.
- `groups.py`: the rows of segments and interests, and which of them convert.
- `charts.py` and `lineage.py`: work out the page's charts and its history of the segments.
- `periods.py`: the page's figures for any days. `comparison.py` says what changed in them.
- `wording.py`: how numbers, times and reasons are written. No script formats a figure.
- `plots.py`: the matplotlib figures.

It may import `segments` and the layers below, but not `engine` or anything above that.
"""
