"""Options that accept several values after one flag, so that a shell glob can follow them."""

import click

_VARIADIC_FLAGS = ("--predictions", "--blind-predictions", "--against")


class VariadicCommand(click.Command):
    """Parses `SOURCE --predictions a b` as `SOURCE --predictions a --predictions b`.

    Without a source before the flag, the values after the first remain sources.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        value_options = {flag: option for option in options if not option.is_flag for flag in option.opts}
        expanded: list[str] = []
        has_source, variadic_flag = False, None
        for previous, argument in zip(["", *args], args, strict=False):
            if previous not in value_options and argument.startswith("-"):
                flag = argument.partition("=")[0]
                is_variadic = (
                    flag in _VARIADIC_FLAGS and flag in value_options and value_options[flag].multiple
                )
                variadic_flag = flag if is_variadic and has_source else None
            elif previous not in value_options:
                expanded += [variadic_flag] if variadic_flag else []
                has_source = True
            expanded.append(argument)
        return super().parse_args(ctx, expanded)
