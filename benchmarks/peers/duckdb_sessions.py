"""Sessions in DuckDB's SQL, to Parquet: `python -m benchmarks.peers.duckdb_sessions IN OUT`."""

import sys
from pathlib import Path

import duckdb

# Splitting on spaces in the CSV reader is about twice as fast as a regular expression a line.
LOG = """
    SELECT visitor,
           epoch_us(strptime(clock[2:], '%d/%b/%Y:%H:%M:%S')) AS time,
           split_part(split_part(request, ' ', 2), '?', 1) AS page
    FROM read_csv($source, delim = ' ', quote = '"', escape = '', header = false,
                  auto_detect = false, ignore_errors = true,
                  columns = {visitor: 'TEXT', ident: 'TEXT', login: 'TEXT', clock: 'TEXT',
                             zone: 'TEXT', request: 'TEXT', status: 'INT', size: 'TEXT'})
    WHERE status IN (200, 304) AND starts_with(request, 'GET')
      AND NOT regexp_matches(page, '(?i)\\.(gif|jpe?g|png|xbm|ico|svg|css|js|mpg|wav)$')
"""
JSON = """
    SELECT visitor_id AS visitor, epoch_us("timestamp") AS time, url AS page
    FROM read_json($source, format = 'newline_delimited',
                   columns = {visitor_id: 'TEXT', "timestamp": 'TIMESTAMP', url: 'TEXT',
                              user_agent: 'TEXT'})
    WHERE NOT contains(user_agent, 'bot')
"""
# It reads four columns, and looks for a page only in page views.
GA4 = """
    SELECT user_pseudo_id AS visitor, event_timestamp AS time,
           CASE WHEN event_name = 'page_view' THEN
               list_filter(event_params, lambda it: it.key = 'page_location')[1].value.string_value
           END AS page
    FROM read_parquet($source || '/*.parquet')
"""
# Cutting a sorted list for each visitor is at least as fast as the usual window functions.
SESSIONS = """
    COPY (
        WITH clicks AS ({clicks}),
        visitors AS (
            SELECT visitor, list_sort(list((time, page))) AS clicks FROM clicks GROUP BY visitor
        ),
        histories AS (
            SELECT visitor,
                   [click[1] FOR click IN clicks] AS times,
                   [click[2] FOR click IN clicks] AS path,
                   list_filter(range(1, len(times) + 1),
                               lambda i: i = 1 OR times[i] - times[i - 1] > 1800000000) AS firsts
            FROM visitors
        ),
        sessions AS (
            SELECT visitor, times, path, unnest(firsts) AS head,
                   unnest(list_append(firsts[2:], len(times) + 1)) - 1 AS tail
            FROM histories
        )
        SELECT visitor, times[head] AS start, times[tail] AS "end", tail - head + 1 AS events,
               path[head:tail] AS pages, list_unique(pages) AS distinct_pages
        FROM sessions
    ) TO $target (FORMAT parquet)
"""
# Where most events have no page, window functions take a quarter less time.
WINDOWS = """
    COPY (
        WITH clicks AS ({clicks}),
        marked AS (
            SELECT *, coalesce(time - lag(time) OVER visit > 1800000000, true)::INT AS is_first
            FROM clicks WINDOW visit AS (PARTITION BY visitor ORDER BY time)
        ),
        numbered AS (
            SELECT *, sum(is_first) OVER (PARTITION BY visitor ORDER BY time) AS number FROM marked
        )
        SELECT visitor, min(time) AS start, max(time) AS "end", count(*) AS events,
               list(page ORDER BY time) FILTER (page IS NOT NULL) AS pages,
               list_unique(pages) AS distinct_pages
        FROM numbered GROUP BY visitor, number
    ) TO $target (FORMAT parquet)
"""
QUERIES = {
    ".log": SESSIONS.format(clicks=LOG),
    ".jsonl": SESSIONS.format(clicks=JSON),
    "": WINDOWS.format(clicks=GA4),
}

if __name__ == "__main__":
    source, target = sys.argv[1:]
    duckdb.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")
    duckdb.execute(QUERIES[Path(source).suffix], {"source": source, "target": target})
