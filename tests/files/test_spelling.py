"""The parts that need no server: escaping, addresses and the cache."""

from urllib.parse import quote
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stowd_gateway.files.address import Addresses
from stowd_gateway.files.documents import elements, escape_for_url, escape_for_xml, rows
from stowd_gateway.files.memo import Memo

seeded = settings(derandomize=True, database=None, max_examples=150, deadline=None)
xml_text = st.text(st.characters(exclude_categories=("Cc", "Cs", "Cn")) | st.sampled_from("&<>%;#\r\n\t\"'"))


@seeded
@given(st.lists(st.binary() | st.just(b"%25 +/")))
def test_a_column_is_url_encoded_like_its_items(column):
    assert escape_for_url(column) == [quote(item).encode() for item in column]


@seeded
@given(st.lists(xml_text))
def test_a_column_comes_through_an_xml_parser_unchanged(column):
    markup = rows(b"<k>%b</k>", escape_for_xml([item.encode() for item in column]))
    assert [key.text or "" for key in ElementTree.fromstring(b"<r>%b</r>" % markup)] == column


@seeded
@given(st.text(st.characters()) | st.just("\udc80\uffff\x00]]>"))
def test_any_text_makes_a_well_formed_element(text):
    assert len(ElementTree.fromstring(elements(Message=text)).text or "") == len(text)


@pytest.mark.parametrize(
    ("host", "path", "expected"),
    [
        ("127.0.0.1:8700", "/b/a//./c", ("b", b"a//./c")),
        ("[::1]:8700", "/b/", ("b", b"")),
        ("example.com", "/", ("", b"")),
        ("s3.example.com", "/b/%252F+%2F", ("b", b"%2F+/")),
        ("My.Bucket.S3.example.com.:443", "//k", ("my.bucket", b"/k")),
        ("b.example.com", "/", ("b", b"")),
        ("notexample.com", "/b/k", ("b", b"k")),
    ],
)
def test_addresses(host, path, expected):
    assert Addresses(["example.com", "s3.example.com"]).locate(host, path) == expected


def test_a_memo_stays_small_under_large_keys():
    memo = Memo(len, len)
    assert [memo["x" * size] for size in range(10_000, 11_000)] == list(range(10_000, 11_000))
    assert sum(map(len, memo)) < 1 << 20
