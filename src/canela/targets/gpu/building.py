"""What the user is told when a device's compiler rejects generated source."""

import tempfile

from canela.errors import DeviceError

_MOST_LOG = 8000


def build_failure(compiler: str, log: str, source: str, suffix: str) -> DeviceError:
    """Keeps the source in a file, which the error names."""
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="canela-", suffix=suffix, delete=False
        ) as file:
            file.write(source)
        where = f"The source is kept in {file.name}"
    except OSError as error:
        where = f"The source could not be kept: {error}"
    shown = log.strip()[:_MOST_LOG]
    return DeviceError(f"{compiler} could not build the program:\n{shown}", where)
