"""`Case`: what one benchmark measures. Its name in asv says all of it, and is a stored format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

OP_PASSES = ("forward", "backward")
SIZES = ("small", "large")

# asv takes a hyphen for a parameter's index, and its site loses the graphs of a name with a colon.
_TO_NAME, _FROM_NAME = str.maketrans("-:", "~@"), str.maketrans("~@", "-:")
_NAME = re.compile(
    r"(?P<device>[^.:-]+)\.(?P<subject>[^.]+)\.(?P<measure>time|timeraw|peakmem)"
    r"_(?P<phase>\w+?)_(?P<size>[a-z0-9~]+)"
    r"_(?P<dtype>bool|string|float8_e[a-z0-9]+|[a-z]+[0-9]+)(?P<on_host>_on_host)?"
)


@dataclass(frozen=True, order=True)
class Case:
    """`subject` is an op or a workload, and `phase` its pass. `measure` is asv's prefix.

    `size` is "small", "large", the name of a size from a real model, or for any other call its
    shapes and a digest of the rest, as in "8x64~64x16~3fa2c1d0". A result's `Facts` say it in full.

    `on_host` marks work that the device leaves to the host, in whole or in part.
    """

    device: str
    subject: str
    phase: str
    size: str
    dtype: str = "float32"
    measure: str = "time"
    on_host: bool = False

    @property
    def name(self) -> str:
        device = self.device.translate(_TO_NAME)
        last = f"{self.measure}_{self.phase}_{self.size}_{self.dtype}"
        return f"{device}.{self.subject}.{last}{'_on_host' * self.on_host}"

    @property
    def title(self) -> str:
        """The case in words, without its device."""
        memory = ", peak memory" * (self.measure == "peakmem")
        *shapes, size = self.size.split("~")
        size = f"{','.join(shapes)} #{size}" if shapes else size
        return f"{self.subject} {self.phase.replace('_', ' ')} {size} {self.dtype}{memory}"

    @property
    def unit(self) -> str:
        return "bytes" if self.measure == "peakmem" else "seconds"

    @property
    def is_once(self) -> bool:
        """Whether it measures what happens only once in a process."""
        return self.measure != "time" or self.phase.endswith("first_call")

    @property
    def work(self) -> "Case":
        """What results are matched by, whichever device ran it and however."""
        return replace(self, device="", on_host=False)

    def __str__(self) -> str:
        return f"{self.title} on {self.device}{' (falls back to the host)' * self.on_host}"


def size_label(shapes: Sequence[Sequence[int]], digest: str) -> str:
    """asv names a file after each benchmark, so only the first shapes fit."""
    words = ["x".join(map(str, shape)) or "scalar" for shape in shapes] or ["none"]
    kept = [word for at, word in enumerate(words, 1) if len("~".join(words[:at])) <= 60]
    return "~".join([*kept, *["more"] * (kept != words), digest])


def parse(name: str) -> Case | None:
    """The case called `name`, or None for somebody else's benchmark."""
    if (match := _NAME.fullmatch(name)) is None:
        return None
    device, subject, measure, phase, size, dtype, on_host = match.groups()
    return Case(device.translate(_FROM_NAME), subject, phase, size, dtype, measure, bool(on_host))
