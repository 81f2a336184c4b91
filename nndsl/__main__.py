"""`nndsl`, and `python -m nndsl`. It imports nothing until it can answer Ctrl-C."""

INTERRUPTED = 130


def main() -> int:
    try:
        from nndsl.cli import main as command

        return command.main()
    except KeyboardInterrupt:
        return INTERRUPTED


if __name__ == "__main__":
    raise SystemExit(main())
