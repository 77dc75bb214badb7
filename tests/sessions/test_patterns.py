from fnmatch import fnmatchcase

from hypothesis import given
from hypothesis import strategies as st

from streamclust.columns.strings import Strings
from streamclust.sessions.patterns import fits

texts = st.text("aaé**\n", max_size=6)


@given(st.lists(texts, min_size=20), st.lists(texts, max_size=3))
def test_patterns_fit_as_shell_patterns_do(names, patterns):
    expected = [any(fnmatchcase(name, pattern) for pattern in patterns) for name in names]
    assert fits(Strings.of(names), tuple(patterns)).tolist() == expected
