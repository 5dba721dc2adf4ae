"""What `prepare` found in a data set, as tables for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

import rich.table

from drjax.reports.tables import Table, in_terminal

_FILES_SHOWN = 10


def survey_tables(survey: Mapping[str, Any]) -> Iterator[rich.table.Table | str]:
    splits = survey["splits"]
    if classes := survey["classes"]:
        rows = [[kind, *(str(s[kind]) for s in splits.values())] for kind in ("photos", "patients")]
        rows += [[f"with {c}", *(str(s["holding"][c]) for s in splits.values())] for c in classes]
        yield in_terminal(Table(f"{survey['photos']} photos", ["", *splits], rows))
        columns = "graded", "holding", "lesions", "lost", "pixels"
        rows = [[name, *(f"{row[key]:,}" for key in columns)] for name, row in classes.items()]
        title = f"Classes, and the lesions lost under the framing {survey['framing']}"
        header = "", "photos graded", "photos with it", "lesions", "lost", "pixels"
        yield in_terminal(Table(title, header, rows))
    notes = [f"{other} is a copy of {one}." for one, other in survey["duplicates"]]
    if unmarked := survey["without_lesions"]:
        notes.append(
            f"{len(unmarked)} photo(s) have no lesion marked and count as healthy, such as "
            f"{unmarked[0]}."
        )
    if survey["by_photo"]:
        notes.append(
            "No patients are known, so it splits by photo. If a patient has several photos, name "
            "them in a manifest, or set `patient` in dataset.toml."
        )
    if unused := survey["unused_files"]:
        more = f", and {len(unused) - _FILES_SHOWN} more" if unused[_FILES_SHOWN:] else ""
        notes.append(f"Not used: {', '.join(unused[:_FILES_SHOWN])}{more}. See prepare.json.")
    if any(row["lost"] > 0.05 * row["lesions"] for row in classes.values()):
        notes.append("To lose fewer lesions, raise --config.data.scale, here and in training.")
    yield "\n".join(notes)
