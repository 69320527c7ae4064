import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def test_a_gateways_metrics_are_summed_over_its_processes(start_stowd):
    store = start_stowd("--gateway-processes", 3)
    repo = store.create_repo()
    store.s3().put_object(Bucket=repo, Key="a", Body=b"12345")
    # Each on a connection of its own, so that the kernel spreads them.
    for _ in range(40):
        request = urllib.request.Request(
            f"{store.url}/{repo}/a", headers={"Authorization": f"Bearer {store.key}"}
        )
        with urllib.request.urlopen(request, timeout=60) as reply:
            assert reply.read() == b"12345"
    with urllib.request.urlopen(f"{store.status_url('gateway')}/metrics", timeout=60) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    samples = {
        (one.name, *sorted(one.labels.values())): one.value for family in families for one in family.samples
    }
    assert samples["stowd_request_seconds_count", "200", "GET"] == 40
    assert samples["stowd_request_seconds_bucket", "+Inf", "200", "GET"] == 40
    assert samples["stowd_sent_bytes_total",] == 200
