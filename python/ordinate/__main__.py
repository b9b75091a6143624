"""The `ordinate` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python would handle an interrupt only once the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["ordinate", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
