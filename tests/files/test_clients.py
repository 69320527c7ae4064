"""What real clients do beyond carrying a tree: copies on the server, presigning and emptying a bucket."""

from tests.files.bucket import Bucket

NAME = "dir/a b+c é"


def test_aws_cli(stowd, s3, bucket, run, large):
    def aws(*arguments, **options):
        return run("aws", "--endpoint-url", stowd.url, "s3", *arguments, **options)

    other, data = Bucket(s3, f"{bucket.name}-other"), large * 3
    aws("mb", f"s3://{other.name}")
    aws("cp", "-", f"s3://{bucket.name}/{NAME}", "--metadata", "a=b", input=data)
    aws("mv", f"s3://{bucket.name}/{NAME}", f"s3://{other.name}/{NAME}")
    assert bucket.names() == []
    head = other.head_object(Key=NAME)
    assert head["Metadata"] == {"a": "b"} and head["ETag"].endswith('-2"')
    url = aws("presign", f"s3://{other.name}/{NAME}").decode().strip()
    assert run("curl", "-qsS", "--fail", url) == data
    aws("rb", "--force", f"s3://{other.name}")
    assert other.name not in [one["Name"] for one in s3.list_buckets()["Buckets"]]


def test_rclone(stowd, s3, bucket, run, large):
    def rclone(*arguments, **options):
        remote = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": stowd.url}
        remote |= {"ACCESS_KEY_ID": stowd.key_id, "SECRET_ACCESS_KEY": stowd.secret}
        env = {f"RCLONE_CONFIG_STOWD_{setting}": value for setting, value in remote.items()}
        return run("rclone", "--config", "", "--retries", "1", *arguments, env=env, **options)

    root = f"stowd:{bucket.name}"
    rclone("rcat", f"{root}/{NAME}", input=large * 2)
    rclone("copyto", f"{root}/{NAME}", f"{root}/whole")
    rclone("moveto", "--s3-copy-cutoff", "5M", f"{root}/{NAME}", f"{root}/in parts")
    rclone("touch", "--timestamp", "2020-01-02T03:04:05", f"{root}/whole")
    assert bucket.get("whole") == bucket.get("in parts") == large * 2
    assert rclone("lsf", "--format", "pt", root).decode().splitlines()[1] == "whole;2020-01-02 03:04:05"
    bucket.begin("abandoned")
    rclone("backend", "cleanup", root, "-o", "max-age=0s")
    assert "Uploads" not in bucket.list_multipart_uploads()
    rclone("purge", root)
    assert bucket.name not in [one["Name"] for one in s3.list_buckets()["Buckets"]]


def test_s5cmd(stowd, bucket, run):
    def s5cmd(*arguments, **options):
        return run("s5cmd", "--endpoint-url", stowd.url, "--retry-count", "0", *arguments, **options)

    root = f"s3://{bucket.name}"
    s5cmd("pipe", f"{root}/{NAME}", input=b"data")
    s5cmd("mv", f"{root}/{NAME}", f"{root}/moved")
    assert (bucket.names(), s5cmd("cat", f"{root}/moved")) == (["moved"], b"data")
    s5cmd("rm", f"{root}/*")
    assert bucket.names() == []
