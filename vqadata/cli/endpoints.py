"""The options of the commands that call a model. Each is named like its parameter in the Python API."""

import json
from typing import Any

import click

from vqadata.cli.options import combine_options, parse_key_values


def _parse_parameters(
    context: click.Context, parameter: click.Parameter, entries: tuple[str, ...]
) -> dict[str, Any]:
    """Click callback: parse each value as JSON, or else keep it as a string."""

    def parse_value(text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            return text

    return {key: parse_value(text) for key, text in parse_key_values(context, parameter, entries).items()}


endpoint_options = combine_options(
    click.option(
        "--endpoint", metavar="URL",
        help="An OpenAI-compatible API, such as http://127.0.0.1:8000/v1. Or set OPENAI_BASE_URL.",
    ),
    click.option("--model", required=True, metavar="NAME", help="The model's name at the endpoint."),
    click.option("--concurrency", type=int, metavar="N", help="Requests in flight.  [default: 16]"),
    click.option("--timeout", type=float, metavar="SECONDS", help="The limit per attempt.  [default: 300]"),
    click.option("--retries", type=int, metavar="N", help="Retries after a transient error.  [default: 6]"),
    click.option("--max-tokens", type=int, metavar="N", help="The longest reply.  [default: 1024]"),
    click.option(
        "--parameter", "parameters", multiple=True, metavar="NAME=VALUE", callback=_parse_parameters,
        help="Add a field to each request, such as temperature=0.7. null removes one. Repeatable.",
    ),
)  # fmt: skip
judge_options = combine_options(
    click.option("--judge-endpoint", metavar="URL", help="The judge's base URL. Or set OPENAI_BASE_URL."),
    click.option("--judge-model", metavar="NAME", help="A model that reads the unreadable replies."),
    click.option(
        "--judge-parameter", "judge_parameters", multiple=True, metavar="NAME=VALUE",
        callback=_parse_parameters, help="Add a field to the judge's requests. null removes one. Repeatable.",
    ),
)  # fmt: skip
