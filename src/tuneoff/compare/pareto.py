"""The Pareto front of score against cost."""

from collections.abc import Mapping


def pareto_front(points: Mapping[str, tuple[float, float]]) -> list[str]:
    """The names whose (score, cost) no other point dominates. A higher score and a lower cost are better."""
    front: list[str] = []
    for name in sorted(points, key=lambda name: (-points[name][0], points[name][1])):
        if not front or points[name][1] < points[front[-1]][1] or points[name] == points[front[-1]]:
            front.append(name)
    return front
