"""Approvals and answers as bytes, for another replica to read."""

from dataclasses import fields

from callgate import jsontext
from callgate.approvals.approval import Answer, Approval
from callgate.calls import Decision, Part, Tool
from callgate.jsontext import JsonObject


def write_approval(approval: Approval) -> bytes:
    parts = [{**_fields(part), "decision": int(part.decision)} for part in approval.parts]
    return jsontext.dumps({**_fields(approval), "tool": _fields(approval.tool), "parts": parts})


def read_approval(data: bytes) -> Approval:
    record = jsontext.loads_exact(data)
    record["tool"] = Tool(**record["tool"])
    record["declared"] = tuple(record["declared"])
    record["parts"] = tuple(
        Part(**part | {"decision": Decision(part["decision"])}) for part in record["parts"]
    )
    return Approval(**record)


def write_answer(answer: Answer) -> str:
    return jsontext.dumps(_fields(answer)).decode()


def read_answer(text: str) -> Answer:
    return Answer(**jsontext.loads_exact(text))


def _fields(value: Approval | Answer | Part | Tool) -> JsonObject:
    return {field.name: getattr(value, field.name) for field in fields(value)}
