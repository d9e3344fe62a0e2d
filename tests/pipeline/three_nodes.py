"""Runs a head without CPUs and three nodes of one CPU each, until it is killed.

It prints the head's address, and the process id of each node's raylet.
"""

import json
import signal

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    memory = {"object_store_memory": 200_000_000}
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **memory}
    )
    nodes = [cluster.add_node(num_cpus=1, **memory) for _ in range(3)]
    raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
    print("READY", json.dumps({"address": cluster.address, "raylets": raylets}), flush=True)  # noqa: T201
    signal.pause()
