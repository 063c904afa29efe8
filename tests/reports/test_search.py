import pytest

from proxy.reports.search import terms_of


@pytest.mark.parametrize(
    ("query", "terms"),
    [
        ("  two   words ", ["two", "words"]),
        ('"a phrase" word', ["a phrase", "word"]),
        ('" spaced "', [" spaced "]),
        ('href="/x"> again again', ['href="/x">', "again"]),
        ('"open quote', ['"open', "quote"]),
        ('"key": 1', ['"key":', "1"]),
        ('""', ['""']),
        (" \t", []),
    ],
)
def test_a_query_is_words_and_quoted_phrases(query, terms):
    assert terms_of(query) == terms
