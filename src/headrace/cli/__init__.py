"""The `headrace` command."""

import gc
import importlib
import io
import sys
from collections.abc import Sequence
from typing import Any

import click

from headrace.cli import status
from headrace.errors import HeadraceError, PipelineError, SourceError
from headrace.system import native

_COMMANDS = ("run", "demo", "devices", "inspect", "bench", "tune")
_OBJECTS_BETWEEN_COLLECTIONS = 10_000  # by default, collecting takes a tenth of the start


class _Commands(click.Group):
    """Imports a command only when it is needed, and turns errors into a message and a status."""

    def main(self, args: Sequence[str] | None = None, *others: Any, **settings: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")  # Windows gives a pipe an encoding of 8 bits
        return super().main(native.command_line() if args is None else args, *others, **settings)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            with status.Interrupts() as ctx.obj:
                return super().invoke(ctx)
        except HeadraceError as error:
            status.report(error)
            ctx.exit(status.FAILED if isinstance(error, PipelineError | SourceError) else status.UNUSABLE)
        except KeyboardInterrupt:
            ctx.exit(status.INTERRUPTED)
        except BrokenPipeError:
            status.silence_standard_output()
            ctx.exit(status.READER_GONE)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="headrace", prog_name="headrace")
def main() -> None:
    """Run neural networks over video streams, on any OpenCL device."""
    status.log_to_standard_error()
