"""Writes docs/reference.md from the docstrings of the public names."""

import inspect
import re
from annotationlib import Format
from functools import cached_property
from pathlib import Path

import sievewalk as sw

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
SECTIONS = {
    "Models": "Model Real Positive Interval Integer Circular Simplex Ordered Covariance Correlation scan",
    "Independent draws": "RejectionSampler sample_exact",
    "Markov chains": "sample RandomWalk Reject Gibbs Metropolis Slice Independence HMC scale_sweep num_eff",
    "Results": "Fit load regress",
    "Errors": "SamplingError ModelError EnvelopeError ImproperError ConvergenceError ConvergenceWarning",
}
WITH_MEMBERS, INTERNAL = ("Model", "RejectionSampler", "Fit"), ("snapshot", "subject")


def call(name: str, thing: object) -> str:
    """Without annotations, which name private types."""
    if not callable(thing) or thing is sw.Fit or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return name
    parameters = inspect.signature(thing, annotation_format=Format.STRING).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(plain)}".replace(repr(sw.Real()), "Real()")


def described(thing: object) -> str:
    """Google's style of docstring, as Markdown."""
    text = re.sub(r"^Args:\n", "", inspect.getdoc(thing) or "", flags=re.MULTILINE)
    return re.sub(r"^ {8}", "  ", re.sub(r"^ {4}(\*?\w+): ", r"- `\1`: ", text, flags=re.M), flags=re.M)


def entry(name: str) -> str:
    thing = getattr(sw, name)
    parts = [f"### {name}", f"`{call(name, thing)}`", described(thing)]
    for member, value in vars(thing).items() if name in WITH_MEMBERS else []:
        public = inspect.isfunction(value) or isinstance(value, property | cached_property)
        if public and not member.startswith("_") and member not in INTERNAL and value.__doc__:
            parts += [f"**`{call(f'.{member}', value)}`**", described(value)]
    return "\n\n".join(parts)


def page() -> str:
    assert sorted(" ".join(SECTIONS.values()).split()) == sorted(sw.__all__)
    parts = ["# Reference", "Written from the docstrings by `python tools/write_reference.py`."]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *map(entry, names.split())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
