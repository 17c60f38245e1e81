"""Errors that kernels find on a device, kept until the thread that queued them reads."""

import atexit
import os
import threading
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from plugrad_core.extend import Device, errors
from plugrad_devices.compiler import expressions


class DeferredErrors:
    """One device's. Each thread's kernels report to a record of its own in device memory.

    Attributes:
        lock: Held while a kernel is queued with a record, and taken here to read the records.
    """

    def __init__(self, device: Device) -> None:
        self._device, self.lock = device, threading.RLock()
        self._reader: threading.Thread | None = None
        self._queued: dict[threading.Thread, Any] = {}
        self._clean: list[Any] = []
        self._found: dict[threading.Thread, Exception] = {}
        self._process = os.getpid()
        self._watches_exit = False

    def record(self) -> Any:
        """The record for a kernel that this thread is about to queue, with the lock held."""
        thread = threading.current_thread()
        record = self._queued.get(thread)
        if record is None:
            record = self._clean.pop() if self._clean else self._device.upload(np.zeros(3, "i8"))
            self._queued[thread] = record
            if not self._watches_exit:
                self._watches_exit = True
                atexit.register(self._warn_at_exit)
        return record

    def raise_at_once(self) -> None:
        """Wait for the kernel that this thread has just queued, with the lock held."""
        if error := self._fetch(record := self._queued.pop(threading.current_thread())):
            raise error
        self._clean.append(record)

    def report(self) -> None:
        """Raise this thread's first error, else one that an ended thread has left.

        A running thread's error waits for that thread. It may have handed its results on, so
        whoever comes upon the error is warned.
        """
        if not (self._queued or self._found):
            return
        reader = threading.current_thread()
        if reader is self._reader:  # `download` asks, for a record that is being read.
            return
        with self.lock:
            fresh = self._collect()
            running = threading.enumerate() if self._found else []
            due = [reader, *(thread for thread in self._found if thread not in running)]
            owner = next((thread for thread in due if thread in self._found), None)
            error = None if owner is None else self._found.pop(owner)
        try:
            if owner is not None and error is not None:
                whose = "" if owner is reader else f", from the ended thread {owner.name!r},"
                error.add_note(
                    f"An earlier op on {self._device}{whose} met this. Its result is not valid, "
                    "nor is any tensor or variable computed from it. On the CPU the same code "
                    "raises at its line."
                )
                raise error
        finally:
            for thread, other in fresh.items():
                if thread is not owner:
                    self._warn(thread, other, "which has not read from the device since")

    def _collect(self) -> dict[threading.Thread, Exception]:
        """Read the records that are in use. It gives the errors that are new."""
        fresh = {}
        for thread, record in list(self._queued.items()):
            error = self._fetch(record)
            if error is not None and thread not in self._found:
                fresh[thread] = self._found[thread] = error
            del self._queued[thread]  # Only now, since `report` first looks without the lock.
            if error is None:
                self._clean.append(record)
        return fresh

    def _fetch(self, record: Any) -> Exception | None:
        """Waits for the queued kernels, and gives the error that a record holds, if any."""
        try:
            self._reader = threading.current_thread()
            fault, index, size = self._device.download(record).tolist()
        finally:
            self._reader = None
        return expressions.error_for(fault, index, size) if fault else None

    def _warn(self, thread: threading.Thread, error: Exception, why: str) -> None:
        warnings.warn(
            f"An op on {self._device} failed in the thread {thread.name!r}, {why}: {error} "
            "Whatever was computed from it is not valid.",
            errors.PlugradWarning,
            stacklevel=1,
        )

    def _warn_at_exit(self) -> None:
        if os.getpid() != self._process:
            return
        with self.lock, suppress(Exception):  # The driver may be past answering.
            self._collect()
        for thread, error in list(self._found.items()):
            self._warn(thread, error, "and the program ended before a read raised that")
