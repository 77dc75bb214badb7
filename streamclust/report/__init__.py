"""What people look at: the HTML page, and the plots of the `cluster` command.

- `page.py`: fills in `templates/` to make the page.
- `notebook.py`: the page as an object that a notebook displays.
- `charts.py` and `lineage.py`: work out the page's charts and its history of the segments.
- `overview.py`: the site's totals and the period that they cover, for the page and the terminal.
- `periods.py`: the page's figures for any days. `comparison.py` says what changed in them.
- `wording.py`: how numbers, times and the reasons for dropping records are written.
- `plots.py`: the matplotlib figures.

It may import `segments` and the layers below, but not `engine` or anything above that.
"""
