"""Starts a Ray cluster of two one-CPU nodes on loopback, and writes its address to a file."""

import signal
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 << 20}
head = {**node, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args=head)
cluster.add_node(**node, node_ip_address="127.0.0.1")
Path(sys.argv[1]).write_text(f"{cluster.address}\n")
signal.pause()
