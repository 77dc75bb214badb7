"""The known formats, as data: which field plays which role, and what each event name means.

- `usual.py`: what a format is, and the names that are tried in all of them.
- `trackers.py`: GA4, Segment and the other analytics trackers.
- `servers.py`: web servers, proxies and CDNs.
- `shippers.py`: the envelopes and the fields of Filebeat, Fluent Bit and the like.

It imports nothing else of the project.
"""

from streamclust.formats.catalog.servers import SERVERS
from streamclust.formats.catalog.shippers import SHIPPERS
from streamclust.formats.catalog.trackers import TRACKERS
from streamclust.formats.catalog.usual import Format

# A record is of the first format whose marks it has. The last has none, and takes the rest.
FORMATS = (*TRACKERS, *SERVERS, *SHIPPERS, Format("", "", {}))
