import asyncio
import itertools
import random

from tests.harness.in_process import BytesBody


def expected(names, prefix, delimiter, after):
    items = set()
    for name in names:
        if name.startswith(prefix):
            cut = name.find(delimiter, len(prefix)) if delimiter else -1
            items.add((name, False) if cut < 0 else (name[: cut + len(delimiter)], True))
    return sorted(item for item in items if item[0] > after)


async def test_pages_agree_with_a_model(access):
    rng = random.Random(3)
    letters = ["a", "b", "/", "\n", "\ue000", "\U00010000"]
    names = {"".join(rng.choices(letters, k=rng.randint(1, 5))).encode() for _ in range(250)}
    await asyncio.gather(*(access.put(name, BytesBody(name)) for name in names))
    for prefix, delimiter, after, limit in itertools.product(
        [b"", b"a", b"a/", b"zz"], [b"", b"/", b"ab"], [b"", b"a/", b"a/b"], [7, 1000]
    ):
        seen, cursor, truncated = [], after, True
        while truncated:
            page = await access.list_page(prefix, delimiter, cursor, limit)
            items = sorted([(name, False) for name in page.names] + [(name, True) for name in page.folders])
            assert page.sizes == [b"%d" % len(name) for name in page.names]
            assert len(page.etags) == len(page.modified) == len(page.names)
            assert len(items) == limit if page.truncated else len(items) <= limit
            seen += items
            cursor, truncated = items[-1][0] if items else b"", page.truncated
        assert seen == expected(names, prefix, delimiter, after)


async def test_a_folder_is_skipped_not_read(access, sql):
    sql("""
        INSERT INTO entries (repository_id, version, size, modified, name, etag, blob_id, metadata)
        SELECT 1, n, 0, now(), convert_to('huge/' || n, 'UTF8'), '', '', '{}'
        FROM generate_series(1, 50000) AS n
    """)
    await access.put(b"last", BytesBody(b""))
    page = await access.list_page(b"", b"/", b"", 1000)
    assert (page.folders, page.names) == ([b"huge/"], [b"last"])

    sql("SET enable_seqscan = off; SET enable_bitmapscan = off")
    # A session's first call also reads the system catalogs, which is not what is counted here.
    sql("SELECT * FROM walk_folders(1, '', '/', '', 1000)")
    [([plan],)] = sql(
        "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT * FROM walk_folders(1, '', '/', '', 1000)"
    )
    [(table_pages,)] = sql("SELECT pg_relation_size('entries') / 8192")
    assert plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"] < table_pages / 2


async def test_uploads_are_listed_by_name_and_id(access):
    uploads = [await access.create_upload(name, b"{}") for name in (b"b", b"a/1", b"a/1", b"a/2")]
    first, second = sorted(upload.id for upload in uploads[1:3])

    async def listed(*arguments):
        return [upload.id for upload in await access.list_uploads(*arguments)]

    assert await listed(b"a/", b"", b"", 10) == [first, second, uploads[3].id]
    assert await listed(b"", b"a/1", first, 2) == [second, uploads[3].id]
    assert await listed(b"", b"a/1", b"", 10) == [uploads[3].id, uploads[0].id]
    assert await listed(b"c", b"", b"", 10) == []
