"""The options that `score` and `leaderboard` share. Each is named like its parameter in the Python API."""

import click

from vqadata.cli.options import combine_options, parse_key_values


class MetricOption(click.Option):
    """Lists the registered metrics in its help. They are imported only when the help is shown."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from vqadata.metrics.registry import METRICS

        self.help = f"One of {', '.join(METRICS)}. By default, the dataset's metric."
        return super().get_help_record(ctx)


prediction_column_option = click.option(
    "--prediction-column", "columns", multiple=True, metavar="NAME=HEADER", callback=parse_key_values,
    help="Read NAME (question_id or answer) from the column HEADER. Repeatable.",
)  # fmt: skip
ignore_prompts_option = click.option(
    "--ignore-prompts", is_flag=True, help="Accept prompts that differ from their questions."
)
scoring_options = combine_options(
    click.option("--metric", cls=MetricOption, metavar="NAME"),
    click.option("--split", metavar="NAME", help="Work on this split only."),
    click.option("--by", multiple=True, metavar="COLUMN", help="Break scores down by a column. Repeatable."),
    click.option("--subset", is_flag=True, help="Score the questions that match, even if others do not."),
    prediction_column_option,
    click.option("--as-written", is_flag=True, help="Score replies without extracting their final answers."),
    ignore_prompts_option,
    click.option("--box-format", default="xywh", metavar="ORDER", help="xywh, xyxy, yxyx or cxcywh."),
    click.option(
        "--box-scale", type=float, metavar="N", help="Box coordinates run from 0 to N, not in pixels."
    ),
)  # fmt: skip
