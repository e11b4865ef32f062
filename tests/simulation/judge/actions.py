"""The judge's promises about what a person's action does, and what its result says."""

from tests.simulation.judge.story import ENDED


def check_result(world, action, story, before, result):
    """`before` is what the person saw an instant earlier."""

    def require(holds, promise):
        world.require(holds, promise, story.number, before and before.status, result)

    world.note(f"{action}: {result.reason or 'ok'}", story.number, result.key)
    if before is None:
        require(result.reason == "not_found", "an unknown key is not found")
        require(story.is_given_up or story.copies, "nothing is lost")
        return
    is_open = before.status not in ENDED
    # What the server has under a bundle's key, or one in conflict, says nothing of this item.
    may_share_key = before.touched and (story.mates or "key_conflict" in story.grounds)
    # Once refused, it may stay open to edits until its next attempt.
    was_refused = (
        story.grounds & {"refused", "too large"} and before.status != "sending" and result.ok
    )
    is_allowed = {
        "cancel": is_open and not before.touched,
        "approve": before.status == "needs_confirmation",
        "retry": before.status == "stuck",
        "discard": is_open and before.status != "sending",
        "edit": is_open
        and (not before.touched or before.stuck_reason == "refused" or bool(was_refused)),
        "withdraw": is_open and not (may_share_key and result.reason == "shares_its_key"),
    }[action]
    require(result.ok == is_allowed, "an action works just when the status allows it")
    require(result.may_have_arrived or not story.copies, "may_have_arrived is true")
    require(result.reason != "sent" or story.copies, "sent means arrived")
    require(result.new_key == (result.key != story.key), "a new key is reported")
    require(
        not result.new_key or "key_conflict" in story.grounds, "a new key follows only a conflict"
    )


def follow(world, action, story, before, result):
    """Bring the stories up to date with an action that worked."""
    if action == "withdraw" and result.may_have_arrived:
        world.note("withdrawing", story.number)
        story.is_withdrawing = True
    elif action in ("cancel", "discard", "withdraw"):
        story.is_removed = True
        story.said_never_to_arrive = action == "cancel" or not result.may_have_arrived
    story.is_approved |= action == "approve"
    is_restarted = action in ("retry", "approve")
    is_rekeyed = is_restarted and before.stuck_reason == "conflict"
    is_unproven = is_restarted and before.stuck_reason == "unclear" and not story.is_withdrawing
    may_double = is_rekeyed or (is_unproven and "halved in doubt" in story.grounds)
    may_double |= action == "approve" and before.reason == "key_expired"
    world.require(result.may_arrive_twice or not may_double, "a retry warns of a second copy")
    # The items of a bundle share their fate.
    for each in story.with_mates:
        each.copies_allowed += may_double
        each.revision += is_rekeyed or action in ("edit", "discard")
        if action == "approve":
            each.grounds.add("approved with its bundle")
