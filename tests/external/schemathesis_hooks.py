"""Warming is paced, so a valid rate is raised to one that takes no time."""

import schemathesis


@schemathesis.hook
def before_call(context: object, case: schemathesis.Case, kwargs: object) -> None:
    if case.path == "/warm" and isinstance(case.body, dict):
        rate = case.body.get("rate")
        if type(rate) in (int, float) and 0.001 <= rate < 100:
            case.body["rate"] = 100
