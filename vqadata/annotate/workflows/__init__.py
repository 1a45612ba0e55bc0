"""The workflow registry. Each one but `review` reproduces the annotation protocol of a published dataset."""

from vqadata.annotate.workflows import counting, explanations, pairs, rephrasings, review, text_questions
from vqadata.annotate.workflows.workflow import Workflow
from vqadata.errors import InputError, format_unknown_name

WORKFLOWS: dict[str, Workflow] = {
    module.WORKFLOW.name: module.WORKFLOW
    for module in (rephrasings, pairs, text_questions, counting, explanations, review)
}


def get_workflow(name: str) -> Workflow:
    if name not in WORKFLOWS:
        raise InputError(format_unknown_name("workflow", name, WORKFLOWS))
    return WORKFLOWS[name]
