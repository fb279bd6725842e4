"""What the policy in force would decide about a call that nobody has made."""

from callgate.approvals import views
from callgate.approvals.forms import TrialForm
from callgate.calls import Tool
from callgate.jsontext import JsonObject
from callgate.policy.policy import Policy


def try_call(policy: Policy, body: object) -> JsonObject:
    form = TrialForm.read(body)
    tool = Tool(form.tool_name, {"properties": {name: {} for name in form.arguments}})
    verdict = policy.decide(
        tool, form.arguments, declared=[tool.name], caller=form.caller, backend=form.backend or ""
    )
    return {**views.explanation(verdict), "policy": policy.hash}
