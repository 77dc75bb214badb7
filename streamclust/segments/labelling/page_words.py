"""Words in a page's path that say nothing of what the page is about.

Each list is divided by spaces. Words are in lower case and have no punctuation, as `folders.py`
compares them.
"""

from itertools import product

# Pages that visitors pass whatever they came for, in English and then in other languages.
_PASSED = """
    cart basket shoppingcart shoppingbag shoppingbasket checkout checkouts payment billing order
    orders confirmation thankyou wishlist signin signout signup login logon logout register
    registration auth oauth sso password account profile search privacy policy policies terms
    termsofuse termsofservice termsandconditions cookiepolicy legal contact contactus sitemap
    unsubscribe
    warenkorb kasse anmelden anmeldung registrieren konto meinkonto suche impressum datenschutz agb
    kontakt panier commande paiement connexion inscription compte moncompte mentionslegales cgv
    carrito cesta pago iniciarsesion registro cuenta micuenta buscar busqueda avisolegal privacidad
    contacto carrello cassa accedi cerca carrinho pagamento entrar minhaconta busca privacidade
    winkelwagen winkelmand afrekenen inloggen zoeken koszyk logowanie szukaj varukorg kassa
"""
_BEFORE = "my your view review site store shop user customer quick advanced catalog forgot reset wp"
_AFTER = "s page success complete completed confirmation results result policy history status"

# A path with one of these in it shows no interest. The last few are what trackers send for nothing.
_VARIANTS = (
    *product(("", *_BEFORE.split()), _PASSED.split()),
    *product(_PASSED.split(), _AFTER.split()),
    *product(("my", "your"), ("info", "details", "bag")),
)
COMMON = " ".join([*map("".join, _VARIANTS), "notset undefined null"])

# A path of only these is a home page. Elsewhere they are passed over.
ENTRANCES = "index default homepage main welcome shop store startseite accueil inicio"
# The same, but only at the end of a path, since a shop may have a department of this name.
HOMES = "home"

# These name a kind of page, or a month, where a topic might have stood.
FILLERS = """
    p c dp product products item items detail details quickview category categories cat catalog
    catalogue collection collections productcategory list view page pages html amp cgibin htbin
    produkt produkte kategorie produit produits categorie producto productos categoria prodotto
    jan feb mar apr may jun jul aug sep oct nov dec january february march april june july august
    september october november december
"""

# Languages and countries. They are passed over at the start of a path, and so is "en-GB".
LOCALES = """
    ar at au be bg br ca ch cn cs cz da de dk el en es et eu fi fr gb gr he hi hk hr hu id ie in it
    ja jp ko kr lt lv mx nb nl no nz pl pt ro ru se sg sk sl sv th tr tw ua uk us vi za zh
"""
