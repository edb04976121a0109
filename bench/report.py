"""The table of figures."""

import statistics
from dataclasses import dataclass

NAME_WIDTH = 36


class WrongResult(Exception):
    """A case's result failed its check, so it has no figure."""


@dataclass(frozen=True)
class Goal:
    """Bounds on inlay's figure over its peer's, or on the figure itself. An aim below the must means less is better."""

    must: float
    aim: float
    absolute: bool = False
    of_mean: bool = False  # The goal is for the geometric mean of the section's ratios.
    worst: float | None = None  # Then, what each ratio must reach.


@dataclass(frozen=True)
class Row:
    case: str
    value: float
    unit: str
    peer: float | None = None
    note: str = ""
    has_goal: bool = True

    @property
    def ratio(self) -> float | None:
        return self.value / self.peer if self.peer else None


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def verdict(value: float, goal: Goal) -> str:
    sign = 1 if goal.aim > goal.must else -1
    reached = (
        "aim met" if sign * value >= sign * goal.aim else "must met" if sign * value >= sign * goal.must else "MISSED"
    )
    unit = " ms" if goal.absolute else "x"
    return f"must {goal.must:g}{unit}, aim {goal.aim:g}{unit}: {reached}"


def line(case: str, value: str, peer: str, unit: str, ratio: str, remarks: str) -> str:
    return f"  {case:<{NAME_WIDTH}}{value:>9}{peer:>9} {unit:<8}{ratio:>7}  {remarks}".rstrip()


HEADER = line("", "inlay", "peer", "", "ratio", "")


def format_row(row: Row, goal: Goal | None) -> str:
    remarks = [row.note] if row.note else []
    if goal and row.has_goal and not goal.of_mean and (judged := row.value if goal.absolute else row.ratio):
        remarks.insert(0, verdict(judged, goal))
    ratio = f"{row.ratio:.3f}x" if row.ratio else ""
    return line(row.case, figure(row.value), figure(row.peer), row.unit, ratio, "; ".join(remarks))


def format_summary(label: str, ratio: float, remark: str) -> str:
    return line(label, "", "", "", f"{ratio:.3f}x", remark)


def format_mean(ratios: list[float], shapes: int, goal: Goal, label: str = "geometric mean") -> str:
    mean = statistics.geometric_mean(ratios)
    remark = verdict(mean, goal) if len(ratios) == shapes else f"of only {len(ratios)} of the {shapes} shapes"
    if goal.worst:
        remark += f"; the worst is {min(ratios):.3f}x, must {goal.worst:g}x" + (
            "" if min(ratios) >= goal.worst else ": MISSED"
        )
    return format_summary(label, mean, remark)
