FILES = {"a": b"1", "a/b": b"22", "a/c/d": b"333", "ab": b"", "z +%": b"4"}


def test_ls_shows_one_level_or_all(cli, repo, bucket):
    def listed(*arguments):
        return [(row["name"], row.get("size")) for row in cli.json("ls", *arguments)]

    assert listed(repo) == []
    bucket.put(FILES)
    assert repo in cli("ls").stdout
    assert listed(repo) == [("a", 1), ("a/", None), ("ab", 0), ("z +%", 1)]
    assert listed(f"{repo}/a") == [("a", 1), ("a/b", 2), ("a/c/", None)]
    assert listed("-r", f"{repo}/a/") == [("a/b", 2), ("a/c/d", 3)]
    assert cli("ls", f"{repo}/a/c").stdout.split()[1:] == ["3", "B", "a/c/d"]
    assert "Nothing is stored" in cli("ls", f"{repo}/z", status=1).stderr
    assert "No repository" in cli("ls", "absent", status=1).stderr


def test_rm_takes_exactly_what_is_named(cli, repo, bucket):
    bucket.put(FILES)
    assert "Pass -r" in cli("rm", f"{repo}/a/c", status=1).stderr
    assert "Pass -r" in cli("rm", repo, status=1).stderr
    assert cli.json("rm", "-r", repo, "--dry-run")["deleted"] == len(FILES)
    assert bucket.contents() == FILES

    report = cli.json("rm", f"{repo}/z +%", f"{repo}/absent", status=1)
    assert (report["deleted"], report["failed"]) == (1, 1)
    cli("rm", "-r", f"{repo}/a/", "--exclude", "d")
    assert bucket.names() == ["a", "a/c/d", "ab"]
    cli("rm", "-r", f"{repo}/a")
    assert bucket.names() == ["ab"]


def test_rm_deletes_names_that_xml_would_alter_and_not_their_twins(cli, repo, bucket):
    bucket.put(dict.fromkeys(["x\ry", "x\ny", "\x01", " pad ", "pad", "<&>"], b"x"))
    cli("rm", *(f"{repo}/{name}" for name in ["x\ry", "\x01", " pad ", "<&>"]))
    assert bucket.names() == ["pad", "x\ny"]
