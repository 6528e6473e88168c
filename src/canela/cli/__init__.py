"""The `canela` command. Whatever goes wrong becomes one line on standard error."""

import sys
import warnings
from collections.abc import Sequence
from importlib.util import find_spec

from canela.cli.messages import explained, printable
from canela.errors import how_to_install

_FAILED, _INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    if not (find_spec("typer") and find_spec("rich")):
        _say("error", f"the command line needs Typer and Rich. {how_to_install('cli')}")
        return _FAILED
    import typer

    from canela.cli.commands import app

    given = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", str(message))
            return app(given or ["--help"], prog_name="canela", standalone_mode=False) or 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except typer.TyperException as error:
        _say("error", f"{error.format_message()} (see --help)")
        return error.exit_code
    except Exception as error:
        _say("error", explained(error))
        return _FAILED


def _say(kind: str, message: str) -> None:
    print(f"canela: {kind}: {printable(' '.join(message.split()))}", file=sys.stderr)
