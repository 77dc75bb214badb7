"""The formats of web servers, proxies and CDNs, whose records are requests."""

from streamclust.formats.catalog.usual import Format

_W3C = {
    "user_id": "cs-username",
    "address": "c-ip",
    "cookies": "cs(Cookie)",
    "page": "cs-uri-stem cs-uri",
    "query": "cs-uri-query",
    "host": "x-host-header cs-host cs(Host)",
    "user_agent": "cs(User-Agent)",
    "referrer": "cs(Referer) cs(Referrer)",
    "status": "sc-status",
}

SERVERS = (
    Format(
        "Caddy",
        "request.remote_ip request.remote_addr",
        {
            "address": "request.client_ip request.remote_ip request.remote_addr",
            "forwarded_for": "request.headers.x_forwarded_for",
            "cookies": "request.headers.cookie",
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
            "page": "client_request_uri client_request_path",
            "host": "client_request_host",
            "event_id": "ray_id",
            "user_agent": "client_request_user_agent",
            "referrer": "client_request_referer",
            "status": "edge_response_status",
        },
    ),
    Format("CloudFront", "x-edge-location x-edge-request-id x-edge-result-type", _W3C, True),
    Format("W3C", "cs-uri-stem cs-uri", _W3C, encodes_agent=True, ignores_case=True),  # IIS.
)

_LOAD_BALANCER = (
    "$time $name $remote_addr:$port $target $received_in $handled_in $sent_in $status "
    '$target_status $received $sent "$request" "$http_user_agent"'
)
LOG_FORMATS = {
    "alb": ("Application Load Balancer log", "$protocol " + _LOAD_BALANCER),
    "elb": ("Classic Load Balancer log", _LOAD_BALANCER),
}

# The columns of CloudFront's log, up to the last that is of use.
CLOUDFRONT_COLUMNS = (
    "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status "
    "cs(Referer) cs(User-Agent) cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id "
    "x-host-header cs-protocol cs-bytes time-taken x-forwarded-for"
)

# What IIS logs unless told otherwise.
IIS_FIELDS = (
    "#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip "
    "cs(User-Agent) cs(Referer) sc-status sc-substatus sc-win32-status time-taken"
)

APACHE_DIRECTIVES = {
    **{"h": "${remote_addr}", "a": "${remote_addr}", "u": "${remote_user}", "%": "%"},
    **{"t": "[${time_local}]", "r": "${request}", "s": "${status}", "U": "${uri}"},
    **{"q": "${query_string}", "v": "${host}", "V": "${host}"},
}
