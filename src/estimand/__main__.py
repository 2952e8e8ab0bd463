"""The command's entry point."""

import gc
import sys


def main() -> None:
    # Modules live as long as the process. Searching them for garbage, here and at exit, is a fifth of a short run.
    gc.disable()
    try:
        from estimand.cli.signals import end_quietly_on_signals

        end_quietly_on_signals()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except OSError:
        pass  # without a temporary folder, only a command that needs one should fail
    from estimand.cli.main import app

    if sys.platform != "linux":
        import multiprocessing

        # Forking is unsafe there. Choosing this says that the main script can be imported again.
        multiprocessing.set_start_method("spawn", force=True)
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    try:
        app(prog_name="estimand")
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
