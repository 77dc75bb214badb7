"""A few visitors in a few audiences, for the tests of flags and of the public route."""

from contextlib import contextmanager

from streamclust.runner.service import Directory
from tests.daemon.http.daemons import ODD_IDS, clicks, daemon, new_service, send
from tests.daemon.http.groups import split, standby, url_of

DEVICES = ("phone", "laptop", "tablet", "television")
SHOPPERS = [f"shopper {number}" for number in range(12)]
EVERYONE = [
    *("left", "idler", "old phone", "returned", "namesake", "kim", "lee", "max", "sam", "nobody"),
    *(*DEVICES, *SHOPPERS, *ODD_IDS),
]
_AUDIENCES = [
    'audiences.carts={when="cart > 0", public=true}',
    'audiences.private={when="events > 0"}',
    'audiences.trial={when="cart > 1", control=0.5, public=true}',
]


def with_audiences(*pairs):
    """Kim's latest device is the laptop, which alone has a cart. Lee's visit is over.

    Max and Sam have only user ids, and Max's visit is over. The shoppers meet the rule of `trial`.
    """
    service = new_service(*_AUDIENCES, *pairs)

    def visit(visitor, carts=0, **fields):
        events = clicks(service, visitor, *["/a"] * (1 + carts), **fields)
        return [events[0], *(it | {"event": "add_to_cart"} for it in events[1:])]

    send(service, visit("left", 1, user_id="lee") + visit("old phone", user_id="kim"))
    send(service, visit(None, 1, user_id="max") + visit("returned", 1))
    send(service, visit("idler", after_seconds=4000))
    for device in DEVICES:
        send(service, visit(device, user_id="kim"))
    send(service, visit("laptop", 1, user_id="kim") + visit(None, 1, user_id="sam"))
    send(service, visit("returned") + visit("namesake", 1, user_id="idler"))
    send(service, [event for visitor in SHOPPERS for event in visit(visitor, 2)])
    send(service, [event for visitor in ODD_IDS for event in visit(visitor, 1)])
    send(service, visit("latecomer", after_seconds=600))  # Until then, Sam's clicks are undecided.
    return service


@contextmanager
def deployed(service):
    """A group in roles, whose `clients` also have the `active` service and its `spare` standby."""
    spare = standby(service.settings, "all")
    with split(service) as group, daemon(service) as active, daemon(spare) as passive:
        service.directory = Directory(url_of(active), url_of(active))
        spare.directory = Directory(url_of(passive), url_of(active))
        group.clients |= {"active": active, "spare": passive}
        group.whole = service
        yield group
