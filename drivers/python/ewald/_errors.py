"""The exceptions of Ewald's own."""


class InputError(ValueError):
    """An argument, a setting or a file is at fault. The message says where and why."""


class OverwriteError(InputError, FileExistsError):
    """An output would replace a file of another kind or another program. See `allow_overwriting`."""


class ForkError(RuntimeError):
    """The process was forked after the engine had started, and has none of its workers."""
