"""What a study's numbers do and do not mean."""

import numpy as np

from idealobs.models.spectral import Spectral
from idealobs.observers.catalogue import observer_named
from idealobs.studies.study import Study


def notes(study: Study) -> list[str]:
    lines = [
        "The AUC is the chance of telling which of two cases, one from each class, is H1: 0.5 is "
        "guessing and 1 is certainty.",
        *(f"The observer “{name}” {observer_named(name).about}" for name in study.observers),
    ]
    if "cio" in study.observers:
        lines.append(
            f"“cio” was trained on {study.training.backgrounds:,} backgrounds, none of them among "
            f"the cases, through {study.training.channels} channels."
        )
    if study.readers > 1:
        lines.append(
            f"Each chain was run {study.readers} times. The AUC is the mean over these readers, "
            "and its error is Gallas's one-shot estimate, which covers both readers and cases."
        )
    spectral = {name: s for name, s in study.systems.items() if isinstance(s, Spectral)}
    if spectral:
        lines.append(
            "Each AUC is for one ray, not for an image or a scan. A scan sees a lesion along many "
            "rays, so use these values to rank protocols, not to predict clinical accuracy."
        )
        if len(spectral) > 1:
            lines.append(_exposure_note(spectral))
        lines.append(
            "The detector counts every photon perfectly. Scatter, electronic noise, pile-up and a "
            "bowtie filter are not modelled."
        )
    return lines


def _exposure_note(systems: dict[str, Spectral]) -> str:
    photons = np.array([sum(e.photons for e in s.exposures) for s in systems.values()])
    energy = np.array(
        [sum(e.photons * e.beam.mean_energy_kev for e in s.exposures) for s in systems.values()]
    )
    if np.allclose(photons, photons[0], rtol=1e-6):
        opening = (
            f"The protocols have equal counts ({photons[0]:,.0f} photons a ray in air), not equal "
            "dose: dose was not matched."
        )
    else:
        opening = (
            f"The protocols have unequal counts ({photons.min():,.0f} to {photons.max():,.0f} "
            "photons a ray in air), and their dose was not matched either."
        )
    names = list(systems)
    if (ratio := energy.max() / energy.min()) < 1.005:
        return f"{opening} They send the same X-ray energy into the patient."
    return (
        f"{opening} {names[energy.argmax()]} sends {ratio:.3g} times as much X-ray energy into the "
        f"patient as {names[energy.argmin()]}."
    )
