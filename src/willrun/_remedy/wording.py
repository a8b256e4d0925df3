"""Phrases that several remedies use."""

from willrun._model.environment import Package


def name_or_it(package: Package | None) -> str:
    return package.name if package else "it"
