"""Where in a run each kind of fault is placed. Two places that nothing could tell apart count once."""

from typing import NamedTuple

from support.crash.acts import STORE


class Point(NamedTuple):
    """An act, by a name that it has in every run."""

    name: str
    target: str
    # Whether the run asks the engine anything between this act and the one before, and the next request.
    follows_a_look: bool
    # Which of "old" and "new" exist before it.
    containers: tuple = ()
    containers_after: tuple = ()
    precedes_a_look: bool = False
    is_last: bool = False

    @property
    def is_decision(self):
        """Return whether this is a journal write between two queries of the engine."""
        return self.verb == "create" and ".draft" in self.name and self.follows_a_look and self.precedes_a_look

    @property
    def verb(self):
        return self.name.split()[0]


def with_context(points):
    changes = [point for point in points if point.verb != "sync"]
    described, looks, containers = [], True, points[-1].containers
    for point in reversed(points):
        described.append(
            point._replace(containers_after=containers, precedes_a_look=looks, is_last=point is changes[-1])
        )
        containers = point.containers
        looks = point.follows_a_look or (looks and point.target == STORE)
    return described[::-1]


def requests(point):
    return point.target != STORE


def before_each_change(point):
    return point.verb != "sync"


def after_each_change(point):
    """Select the points after a change, except where that is the same moment as before the next change."""
    return (
        requests(point)
        or point.is_last
        or point.verb == "commit"
        or (point.verb == "create" and point.name.endswith(" #1"))
    )


def refusals(point):
    """Select the acts that can fail. Drafts are left out: any failure of one leaves the same journal."""
    return before_each_change(point) and ".draft" not in point.name


def lost_replies(point):
    """Select the acts that can be done and not acknowledged. For a file, that is its directory's sync."""
    return (
        requests(point)
        or point.verb == "commit"
        or (point.verb == "sync" and "." not in point.name.rpartition("/")[2][1:])
    )


def needing_room(point):
    return requests(point) or point.verb in ("create", "mkdir")


def before_for_others(whose):
    """Select the points before a query or request, where outside changes to a container first show."""
    return lambda point: whose in point.containers and (requests(point) or point.is_decision)


def after_for_others(whose):
    return lambda point: whose in point.containers_after and requests(point) and point.precedes_a_look
