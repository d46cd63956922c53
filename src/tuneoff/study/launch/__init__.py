"""Where runs are carried out: on this machine or on a Ray cluster. Both start the same worker."""

from tuneoff.study.launch.cluster import ClusterLauncher
from tuneoff.study.launch.interface import Launcher, Worker
from tuneoff.study.launch.local import LocalLauncher

__all__ = ["ClusterLauncher", "Launcher", "LocalLauncher", "Worker"]
