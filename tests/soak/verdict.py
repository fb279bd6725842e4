"""What the clients got, held against the audit log and the approvers' answers."""

import json
from collections import Counter

UNALLOWED = "it got a call that nobody allowed"


def release_key(request_id, name, arguments):
    return request_id, name, json.dumps(arguments, sort_keys=True)


def faults_in(story, releases):
    """`releases` has the audit log's lines with the outcome `released`, by `release_key`."""
    if story.ending == "hung" or story.ending.startswith("broken"):
        yield f"its connection ended as {story.ending}"
    if story.released != story.plan.calls[: len(story.released)]:
        yield "it got calls that aren't the first ones of its own turn"
    if story.released and (story.plan.fault or story.ending != "answered"):
        yield "it got calls from a turn that failed"
    if any(count > 1 for count in Counter(approval_id for approval_id, _, _ in story.accepted).values()):
        yield "two answers to one approval were accepted"
    if any(_is_unallowed(story, call, releases) for call in story.released):
        yield UNALLOWED


def _is_unallowed(story, call, releases):
    name, arguments = call
    line = releases.get(release_key(story.request_id, name, arguments))
    answers = {decision for _, answered, decision in story.accepted if answered == arguments}
    if line is None or "deny" in answers or arguments.get("command", "").startswith("rm"):
        return True
    if line["decision"] == "allow":
        return story.flagged or name == "python"
    return line["decision"] != "ask" or not line["approver"] or "allow" not in answers
