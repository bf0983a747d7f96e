"""The command-line entry point."""

import signal


def main() -> None:
    # Until the command installs its handler, SIGINT terminates the process with no traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from sparseup import cli

    cli.main()


if __name__ == "__main__":
    main()
