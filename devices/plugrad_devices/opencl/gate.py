"""Holds brief kernels back in batches: waking a CPU driver's threads takes longer than one."""

import pyopencl as cl

_BATCH = 128
_COMPLETE = cl.command_execution_status.COMPLETE


class Gate:
    """A user event that queued kernels wait for. Use it with the runtime's lock held.

    OpenCL forbids releasing any object while such an event is unset, so memory that is dropped
    meanwhile lives on in `dropped`.

    Attributes:
        room: How many more kernels may wait.
    """

    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self.event: cl.UserEvent | None = None
        self.room = 0
        self.dropped: list[Memory] = []

    def close(self) -> list[cl.UserEvent]:
        """Start a batch. Its first kernel waits for these events."""
        self.event, self.room = cl.UserEvent(self._context), _BATCH
        return [self.event]

    def open(self) -> None:
        """In this order, a KeyboardInterrupt at any point leaves no kernel held for ever."""
        if self.event is not None:
            self.room = 0
            if self.event.command_execution_status != _COMPLETE:
                self.event.set_status(_COMPLETE)
            self.event = None
            self.dropped.clear()


class Memory(cl.Buffer):
    """A block of device memory that is not released while its `gate` is closed."""

    gate: Gate | None = None

    def __del__(self) -> None:
        if self.gate is not None and self.gate.event is not None:
            self.gate.dropped.append(self)
