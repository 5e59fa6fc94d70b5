"""A model's classes: checking labels against it, and choosing among them."""

import difflib
from collections.abc import Iterable

import attrs

from headrace.errors import UsageError


class LabelCountError(UsageError):
    """There are more or fewer labels than classes."""


@attrs.frozen
class Classes:
    """A model's labels, if known, and the class ids to keep, if not all."""

    labels: tuple[str, ...] | None = None
    kept: frozenset[int] | None = None

    def label(self, class_id: int) -> str:
        if self.labels is None:
            return str(class_id)
        if not 0 <= class_id < len(self.labels):
            raise UsageError(
                f"The model gave class {class_id}, and there are only {len(self.labels)} labels. "
                "Give one label for each class, in order."
            )
        return self.labels[class_id]

    def check_count(self, count: int) -> None:
        """Refuse labels or chosen classes that do not fit a model of `count` classes."""
        if self.labels is not None and len(self.labels) != count:
            off_by_one = abs(len(self.labels) - count) == 1
            hint = " A background class or a heading may explain it." if off_by_one else ""
            raise LabelCountError(
                f"The model has {count} classes, and there are {len(self.labels)} labels. "
                f"Give one label for each class, in order.{hint}"
            )
        if self.kept is not None and max(self.kept) >= count:
            raise UsageError(f"classes asks for class {max(self.kept)}. The model has 0 to {count - 1}.")

    def mask(self, count: int) -> list[bool]:
        """Whether each class is kept."""
        return [self.kept is None or class_id in self.kept for class_id in range(count)]


def choose_classes(labels: tuple[str, ...] | None, wanted: Iterable[str | int] | str | int | None) -> Classes:
    if wanted is None:
        return Classes(labels)
    names = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    if not names:
        raise UsageError(
            "classes is empty, so nothing would be found. Name some, or leave it out to keep all."
        )
    return Classes(labels, frozenset(class_id for name in names for class_id in _class_ids(labels, name)))


def _class_ids(labels: tuple[str, ...] | None, name: object) -> list[int]:
    if labels is not None and isinstance(name, str) and name in labels:
        return [class_id for class_id, label in enumerate(labels) if label == name]
    if str(name).isdecimal() and (labels is None or int(str(name)) < len(labels)):
        return [int(str(name))]
    if labels is None:
        raise UsageError(
            f"The class {name!r} is unknown, as the model has no labels. Give labels, or class ids."
        )
    by_lower_case = {label.lower(): label for label in labels}
    (nearest,) = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0)
    raise UsageError(f"The model has no class {name!r}. Its nearest label is {by_lower_case[nearest]!r}.")
