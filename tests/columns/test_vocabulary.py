from hypothesis import given
from hypothesis import strategies as st

from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import MISSING, Vocabulary

texts = st.lists(st.text("ab", max_size=6) | st.text(max_size=40), max_size=60)


@given(texts, st.lists(texts, max_size=4), texts)
def test_codes_are_those_of_a_dict(first, batches, asked):
    codes = {text: code for code, text in enumerate(dict.fromkeys(first))}
    vocabulary = Vocabulary(Strings.of(first))
    for batch in batches:
        expected = [codes.setdefault(text, len(codes)) for text in batch]
        assert vocabulary.add(Strings.of(batch)).tolist() == expected
    assert vocabulary.names.to_list() == list(codes)
    assert vocabulary.find(Strings.of(asked)).tolist() == [codes.get(t, MISSING) for t in asked]


def test_one_batch_may_outgrow_the_table_many_times():
    names = [f"/page/{number}" for number in range(20_000)]
    assert Vocabulary().add(Strings.of(names * 2)).tolist() == [*range(20_000)] * 2
