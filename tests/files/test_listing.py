import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.files.bucket import Bucket

TREE = sorted(
    {"".join(random.Random(seed).choices("ab/é&", k=1 + seed % 5)) for seed in range(60)}, key=str.encode
)


@pytest.fixture(scope="module")
def tree(stowd, s3):
    bucket = Bucket(s3, stowd.create_repo())
    for name in TREE:
        bucket.put(name)
        bucket.begin(name)
    return bucket


def modelled(prefix, delimiter):
    names, folders = [], set()
    for name in (name for name in TREE if name.startswith(prefix)):
        if delimiter and delimiter in name[len(prefix) :]:
            folders.add(name[: name.index(delimiter, len(prefix)) + len(delimiter)])
        else:
            names.append(name)
    return names, sorted(folders, key=str.encode)


@pytest.mark.parametrize(
    ("prefix", "delimiter"), [("", ""), ("", "/"), ("a", "/"), ("/", "é"), ("", "ab"), ("z", "/")]
)
@pytest.mark.parametrize(
    ("operation", "section"),
    [
        ("list_objects", "Contents"),
        ("list_objects_v2", "Contents"),
        ("list_object_versions", "Versions"),
        ("list_multipart_uploads", "Uploads"),
    ],
)
def test_pages_add_up_to_the_whole(tree, operation, section, prefix, delimiter):
    for size in (1, 7, 1000):
        pages = tree.pages(operation, size, Prefix=prefix, Delimiter=delimiter)
        names = [item["Key"] for page in pages for item in page.get(section, [])]
        folders = [item["Prefix"] for page in pages for item in page.get("CommonPrefixes", [])]
        assert (names, folders) == modelled(prefix, delimiter)
        assert len(pages) == max(1, -(-(len(names) + len(folders)) // size))


def test_names_sort_by_their_utf8_bytes(bucket):
    names = ["B", "a", "obj+", "obj/", "obj1", "\ue000", "\U00010000"]
    for name in reversed(names):
        bucket.put(name)
    assert bucket.names() == names


def test_a_row_agrees_with_head(bucket):
    bucket.put("k", b"12345")
    head, page = bucket.head_object(Key="k"), bucket.list_objects_v2()
    row = {"Key": "k", "Size": 5, "ETag": head["ETag"], "LastModified": head["LastModified"]}
    assert (page["Contents"], page["KeyCount"]) == ([row | {"StorageClass": "STANDARD"}], 1)
    assert "Owner" in bucket.list_objects_v2(FetchOwner=True)["Contents"][0]


def test_start_after_gives_way_to_the_token(tree):
    pages = tree.pages("list_objects_v2", 5, StartAfter=TREE[3])
    assert [item["Key"] for page in pages for item in page["Contents"]] == TREE[4:]


def test_a_page_holds_from_none_to_a_thousand(bucket, wire):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda number: wire.plain("PUT", f"/{bucket.name}/big/{number:04}"), range(1001)))
    bucket.put("last")
    assert [page["KeyCount"] for page in bucket.pages("list_objects_v2", 5000)] == [1000, 2]
    assert [page["KeyCount"] for page in bucket.pages("list_objects_v2", Delimiter="/")] == [2]
    nothing = bucket.list_objects_v2(MaxKeys=0)
    assert (nothing["KeyCount"], nothing["IsTruncated"]) == (0, False)


def test_names_stay_text(bucket, wire):
    name = "</Key><Key>&amp; +%\r\n"
    bucket.put(name)
    assert wire.signed("GET", f"/{bucket.name}").find_all("Key") == [name]
    encoded = wire.signed("GET", f"/{bucket.name}?encoding-type=url&prefix=%3C")
    assert encoded.find_all("Key") == ["%3C/Key%3E%3CKey%3E%26amp%3B%20%2B%25%0D%0A"]
    assert encoded.find("Prefix") == "%3C"


def test_a_name_that_xml_cannot_carry_is_never_misspelled(bucket, wire):
    upload = bucket.begin("a\x01b")
    upload.complete([upload.part(1, b"data")])
    assert bucket.names() == ["a\x01b"]
    assert b"<Key>a&#x1;b</Key>" in wire.signed("GET", f"/{bucket.name}").body


@pytest.mark.parametrize("listing", ["list-type=2", "uploads="])
@pytest.mark.parametrize(
    "query", ["prefix=%00", "delimiter=%00", "prefix=" + "x" * 2000], ids=["a", "b", "c"]
)
def test_a_selection_that_no_name_can_meet(repo, wire, listing, query):
    answer = wire.plain("GET", f"/{repo}?{listing}&encoding-type=url&{query}")
    assert (answer.status, answer.find_all("Key")) == (200, [])


@pytest.mark.parametrize(
    "query",
    [
        "max-keys=-1",
        "max-keys=many",
        "encoding-type=base64",
        "list-type=3",
        "list-type=2&continuation-token=%21",
        "uploads=&key-marker=a&upload-id-marker=b",
        "prefix=a&prefix=b",
    ],
)
def test_bad_parameters(repo, wire, query):
    assert wire.signed("GET", f"/{repo}?{query}").error == (400, "InvalidArgument")
