"""The HTTP server, and the clients that call it.

- `server` and `connections`: the socket, the server's thread, the limits on connections, and the
  answers that are sent without the application.
- `app`, `routes` and `metrics`: the application, the routes under `/v1`, and Prometheus metrics.
- `direct`: calls the routes of look-ups and flags without FastAPI's work for each request.
- `figures`: the route with the page's figures for a period.
- `status`: the route that says what the instance is doing, and whether its figures are current.
- `ofrep` and `public`: audiences as feature flags, and for scripts in a page.
- `access`: the tokens and the other checks on every request.
- `lookups` and `batcher`: look-ups, and batches of those that wait. `dated`: an answer
  with its age.
- `group_actions`: the actions that need every shard. `downloads`: an export as a response.
- `peers`, `peer_queries` and `standing_queries`: requests between the instances of a Kafka group.
- `client`: what the commands use with `--url`.

It may import `runner` and the layers below it. It reaches engines only through `Service`'s methods.
"""
