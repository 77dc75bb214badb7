"""The formats of web servers, proxies and CDNs, whose records are requests."""

from streamclust.formats.catalog.usual import Format

_W3C = {
    "user_id": "cs-username",
    "address": "c-ip",
    "cookies": "cs(Cookie)",
    "method": "cs-method",
    "purpose": "cs(Sec-Purpose) cs(Purpose)",
    "page": "cs-uri-stem cs-uri",
    "query": "cs-uri-query",
    "host": "x-host-header cs-host cs(Host)",
    "user_agent": "cs(User-Agent)",
    "referrer": "cs(Referer) cs(Referrer)",
    "status": "sc-status",
}

_CLOUDFRONT_MARKS = "x-edge-location x-edge-request-id x-edge-result-type"

SERVERS = (
    Format(
        "Caddy",
        "request.remote_ip request.remote_addr",
        {
            "address": "request.client_ip request.remote_ip request.remote_addr",
            "forwarded_for": "request.headers.x_forwarded_for",
            "cookies": "request.headers.cookie",
            "time": "ts",
            "method": "request.method",
            "purpose": "request.headers.sec_purpose request.headers.purpose",
            "page": "request.uri",
            "host": "request.host",
            "user_agent": "request.headers.user_agent",
            "referrer": "request.headers.referer",
        },
    ),
    Format(
        "Traefik",
        "downstream_status start_utc",
        {
            "user_id": "client_username",
            "address": "client_host client_addr",
            "forwarded_for": "request_X-Forwarded-For",
            "cookies": "request_cookie",
            "time": "start_utc start_local",
            "purpose": "request_Sec-Purpose request_Purpose",
            "page": "request_path",
            "host": "request_host",
            "user_agent": "request_User-Agent",
            "referrer": "request_referer",
            "status": "downstream_status origin_status",
        },
    ),
    Format(
        "Cloudflare",
        "edge_start_timestamp client_request_uri",
        {
            "time": "edge_start_timestamp edge_end_timestamp",
            "method": "client_request_method",
            "purpose": "request_headers.sec_purpose request_headers.purpose",
            "page": "client_request_uri client_request_path",
            "host": "client_request_host",
            "event_id": "ray_id",
            "user_agent": "client_request_user_agent",
            "referrer": "client_request_referer",
            "status": "edge_response_status",
        },
    ),
    Format(
        "Envoy",
        "downstream_remote_address response_flags&start_time",
        {
            "address": "downstream_remote_address",
            "time": "start_time",
            "page": "path x_envoy_origin_path x_envoy_original_path",
            "host": "authority :authority",
            "status": "response_code",
        },
    ),
    # Unlike in its other log, `x-host-header` is CloudFront's own name for the site.
    Format("CloudFront real-time", "c-ip-version", _W3C | {"host": "cs-host"}, encodes_agent=True),
    Format("CloudFront", _CLOUDFRONT_MARKS, _W3C, encodes_agent=True),
    Format("W3C", "cs-uri-stem cs-uri", _W3C, encodes_agent=True, ignores_case=True),  # IIS.
)

_LOAD_BALANCER = (
    "$time $name $remote_addr:$port $target $received_in $handled_in $sent_in $status "
    '$target_status $received $sent "$request" "$http_user_agent"'
)
_ENVOY_HEADERS = '"$http_x_forwarded_for" "$http_user_agent" "$request_id" "$host" "$upstream"'
_PROXY_MANAGER = (
    '$status - $request_method $scheme $host "$request_uri" [Client $remote_addr] $sizes '
    '"$http_user_agent" "$http_referer"'
)
LOG_FORMATS = {
    "alb": ("Application Load Balancer log", "$protocol " + _LOAD_BALANCER),
    "elb": ("Classic Load Balancer log", _LOAD_BALANCER),
    "envoy": ("Envoy log", f'[$time] "$request" $status $figures {_ENVOY_HEADERS}'),
    "istio": (
        "Istio log",
        f'[$time] "$request" $status $details "$failure" $figures {_ENVOY_HEADERS} '
        "$cluster $upstream_local $downstream_local $remote_addr:$port ",
    ),
    "proxy_manager": (
        "Nginx Proxy Manager log",
        f"[$time_local] $upstream_cache_status $upstream_status {_PROXY_MANAGER}",
    ),
}
# What a format's lines are like where there is no upstream, as for a redirection.
SHORTER_FORMATS = {"proxy_manager": f"[$time_local] {_PROXY_MANAGER}"}
PROXY_FORMATS = ("alb", "elb", "envoy", "istio")  # These also log TCP connections.

# The columns of CloudFront's log, up to the last that is of use.
CLOUDFRONT_COLUMNS = (
    "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status "
    "cs(Referer) cs(User-Agent) cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id "
    "x-host-header cs-protocol cs-bytes time-taken x-forwarded-for"
)

# A real-time log has the fields that its owner chose, in a fixed order and without a header. These
# are the choices that can be told from a line.
_REALTIME_FIRST = (
    "timestamp c-ip time-to-first-byte sc-status sc-bytes cs-method cs-protocol cs-host "
    "cs-uri-stem cs-bytes x-edge-location"
)
REALTIME_COLUMNS = (
    f"{_REALTIME_FIRST} x-edge-request-id x-host-header time-taken cs-protocol-version "
    "c-ip-version cs-user-agent cs-referer cs-cookie cs-uri-query x-edge-response-result-type "
    "x-forwarded-for"
)
REALTIME_FIRST_FIELDS = f"#Fields: {_REALTIME_FIRST}"
REALTIME_FIELDS_WITH_SERVER = f"#Fields: {REALTIME_COLUMNS.replace('c-ip ', 'c-ip s-ip ')}"

# What IIS logs unless told otherwise.
IIS_FIELDS = (
    "#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip "
    "cs(User-Agent) cs(Referer) sc-status sc-substatus sc-win32-status time-taken"
)

APACHE_DIRECTIVES = {
    **{"h": "${remote_addr}", "a": "${remote_addr}", "u": "${remote_user}", "%": "%"},
    **{"t": "[${time_local}]", "r": "${request}", "s": "${status}", "U": "${uri}"},
    **{"q": "${query_string}", "v": "${host}", "V": "${host}", "m": "${request_method}"},
}
