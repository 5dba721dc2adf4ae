"""Pictures, tables and pages. Users' text stays text in all of them."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from drjax._io.files import write_bytes

NOTICE = "Research software, not a medical device."


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fills an HTML template, and escapes the values."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("drjax.reports"), autoescape=True)
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = templates.get_template(template).render(notice=NOTICE, **values)
    write_bytes(path, page.encode(errors="backslashreplace"))
