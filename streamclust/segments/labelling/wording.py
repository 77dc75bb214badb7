"""How each trait is put into words, in profiles and in the names of segments."""

import re
from typing import NamedTuple

from streamclust.formats.catalog.usual import bare_name

ACTION = "event:"  # A trait's name is this and an event's, if it is whether that event happened.


class Wording(NamedTuple):
    label: str
    unit: str
    high: str  # The words for a segment that has much of the trait.
    low: str
    choice_of: str = ""  # Such as "device", whose choices exclude each other.


_WORDINGS = {
    "pages": Wording("pages viewed", "", "many pages", "few pages"),
    "distinct_pages": Wording("distinct pages", "", "many different pages", "few different pages"),
    "duration": Wording("length of the visit", "s", "long visits", "short visits"),
    "dwell": Wording("time per page", "s", "slow reading", "quick clicks"),
    "revisits": Wording("revisits", "", "many revisits", "few revisits"),
    "revisits/pages": Wording("views that are revisits", "%", "revisits pages", "few revisits"),
    "recency": Wording("days since the last visit", "", "new or long away", "back soon"),
    "frequency": Wording("earlier visits", "", "regulars", "newcomers"),
    "past_value": Wording("value of earlier visits", "", "high past value", "low past value"),
}

_CHECKOUT, ADDED_TO_CART = "reached checkout", "added to cart"

# What trackers call the deeds that a site's owner asks about, the most telling first.
_DEEDS = {
    _CHECKOUT: "begin_checkout checkout_started start_checkout initiate_checkout checkout "
    "started_checkout checkout_step add_shipping_info add_payment_info checkout_step_viewed "
    "checkout_step_completed payment_info_entered",
    ADDED_TO_CART: "add_to_cart product_added added_to_cart add_to_basket add_to_bag cart "
    "product_added_to_cart",
    "signed up": "sign_up signed_up registration register complete_registration",
    "searched": "view_search_results search searched products_searched site_search "
    "search_submitted",
    "saved a product": "add_to_wishlist product_added_to_wishlist",
    "clicked a promotion": "select_promotion promotion_clicked promo_click",
    "viewed products": "view_item product_viewed product_view viewed_product select_item "
    "product_clicked",
    "sent a form": "form_submit form_submitted submit_form generate_lead post",
    "downloaded": "file_download download",
    "watched a video": "video_start video_playback_started video_play",
    "signed in": "login signed_in logged_in",
}
# A visit that did several things belongs with the furthest that it went. Any other deed weighs 1.
_WEIGHTS = {_CHECKOUT: 1.75, ADDED_TO_CART: 1.5, "searched": 1.25, "viewed products": 0.75}
_DEED_OF = {bare_name(name): deed for deed, names in _DEEDS.items() for name in names.split()}
_RANKS = {name: rank for rank, name in enumerate(_DEED_OF)}
UNRANKED = len(_RANKS)


def rank_of(event: str) -> int:
    """How telling a well-known event is, with 0 for the most. Any other is `UNRANKED`."""
    return _RANKS.get(bare_name(event), UNRANKED)


def weight_of(event: str) -> float:
    """The weight of an action as a trait, unless the settings give one."""
    return _WEIGHTS.get(deed_of(event), 1.0)


def wording_of(trait: str) -> Wording:
    """
    >>> [wording_of(it).high for it in ("event:Product Added", "event:$quizDone", "products/pages")]
    ['added to cart', 'quiz done', 'high products per page']
    """
    if trait in _WORDINGS:
        return _WORDINGS[trait]
    if trait.startswith(ACTION):
        deed = deed_of(trait.removeprefix(ACTION))
        return Wording(deed, "%", deed, "")
    words = trait.replace("_", " ")
    kind, _, choice = words.partition(":")
    if choice:
        described = choice if kind == "device" and choice != "unknown" else f"{choice} {kind}"
        return Wording(f"{kind} is {choice}", "%", described, f"not {described}", kind)
    if "/" in trait:
        ratio = words.replace("/pages", "/page").replace("/", " per ")
        return Wording(ratio, "", f"high {ratio}", f"low {ratio}")
    if words.endswith("s"):
        return Wording(words, "", f"many {words}", f"few {words}")
    return Wording(words, "", f"with {words}", f"no {words}")


def deed_of(event: str) -> str:
    """What a visitor did to send this event, in words."""
    words = re.sub(r"[_$\s]+|(?<=[a-z])(?=[A-Z])", " ", event).strip().lower()
    return _DEED_OF.get(bare_name(event), words or event)
