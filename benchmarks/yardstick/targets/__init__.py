"""The targets by kind. Each is a function that builds a `Target`, whose answer is computed only on demand."""

from targets import bounded, curved, funnelled, heavy, improper, integers, multimodal, python, scaled

KINDS = {
    module.__name__.removeprefix("targets."): module.TARGETS
    for module in (curved, funnelled, heavy, multimodal, bounded, integers, scaled, python, improper)
}
TARGETS = {build.__name__: build for builds in KINDS.values() for build in builds}
HELD_OUT = {build.__name__ for builds in KINDS.values() for build in builds[2::3]}
