from measureprop.cluster import memory


def test_budgets_follow_worker_limits(cluster, monkeypatch):
    """The cluster has two workers with a limit of 4 GB each."""
    monkeypatch.setattr(memory, "get_default_budget", lambda: 3 * 10**9)
    assert memory.get_process_budget(None, cluster.client) == 2.4e9
    assert memory.get_total_budget(None, cluster.client) == 4.8e9
    assert memory.get_process_budget("1GB", cluster.client) == 1e9
    assert memory.get_total_budget("1GB", cluster.client) == 2e9
    assert memory.get_process_budget(None, None) == memory.get_total_budget(None, None) == 3e9


def test_unlimited_workers_divide_their_machine(monkeypatch):
    monkeypatch.setattr(memory, "get_default_budget", lambda: 3 * 10**9)
    assert memory.compute_worker_budget(0, colocated_count=3) == 1e9
