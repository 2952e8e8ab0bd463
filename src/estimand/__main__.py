"""The command's entry point."""

import gc


def main() -> None:
    # Modules live as long as the process. Searching them for garbage, here and at exit, is a fifth of a short run.
    gc.disable()
    from estimand.cli.main import app

    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    try:
        app(prog_name="estimand")
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
