"""Runs a command, with the address of a two-node Ray cluster on loopback as its last word."""

import os
import socket
import subprocess
import sys
from pathlib import Path

# Without the second, Ray finds its own address by the route to a public one.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# A node that is not told these gives its agents only seconds to start.
AGENT_PORTS = ["metrics_agent_port", "metrics_export_port", "runtime_env_agent_port"]
AGENT_PORTS += ["dashboard_agent_listen_port"]
os.environ.update(RAY_agent_register_timeout_ms="300000", RAY_worker_register_timeout_seconds="300")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def main():
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # That server asks for cloud metadata even with the statistics and the dashboard off.
    assert callable(Node.start_api_server)
    Node.start_api_server = lambda *_, **__: None
    start_raylet = Node.start_raylet

    def start_without_waiting(node, *args, **kwargs):
        # On a busy machine the dashboard's agent is too slow to say that it has no port.
        name = f"dashboard_agent_listen_port_{node.node_id}"
        Path(node.get_session_dir_path(), name).write_text("-1")
        start_raylet(node, *args, **kwargs)

    Node.start_raylet = start_without_waiting
    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(
                node_ip_address="127.0.0.1",
                include_dashboard=False,
                no_monitor=True,
                include_log_monitor=False,
                **{name: free_port() for name in AGENT_PORTS},
                resources={"TPU": 0},
            )
        return subprocess.run([*sys.argv[1:], cluster.address]).returncode
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    sys.exit(main())
