"""Sessions in DuckDB's SQL, to Parquet: `python -m benchmarks.peers.duckdb_sessions IN OUT`."""

import sys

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
    WHERE (status < 300 OR status = 304)
      AND NOT regexp_matches(page, '(?i)\\.(gif|jpe?g|png|xbm|ico|svg|css|js)$')
"""
JSON = """
    SELECT visitor_id AS visitor, epoch_us("timestamp") AS time, url AS page
    FROM read_json($source, format = 'newline_delimited',
                   columns = {visitor_id: 'TEXT', "timestamp": 'TIMESTAMP', url: 'TEXT',
                              user_agent: 'TEXT'})
    WHERE NOT contains(user_agent, 'bot')
"""
SESSIONS = """
    COPY (
        WITH clicks AS ({clicks}),
        marked AS (
            SELECT *, coalesce(time - lag(time) OVER visit > 1800e6, true)::INT AS is_first
            FROM clicks WINDOW visit AS (PARTITION BY visitor ORDER BY time, page)
        ),
        numbered AS (
            SELECT *, sum(is_first) OVER (
                PARTITION BY visitor ORDER BY time, page ROWS UNBOUNDED PRECEDING
            ) AS session
            FROM marked
        )
        SELECT visitor, min(time) AS start, max(time) AS "end", count(*) AS events,
               list(page ORDER BY time, page) AS pages, count(DISTINCT page) AS distinct_pages
        FROM numbered GROUP BY visitor, session
    ) TO $target (FORMAT parquet)
"""

if __name__ == "__main__":
    source, target = sys.argv[1:]
    duckdb.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")
    clicks = JSON if source.endswith(".jsonl") else LOG
    duckdb.execute(SESSIONS.format(clicks=clicks), {"source": source, "target": target})
