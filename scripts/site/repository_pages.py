"""An MkDocs hook that brings into the site what the manual links to outside docs/.

Links are written to work in the repository. On the site, the Markdown files at its root stand
beside those of docs/, and a linked source file is shown on a page of its own.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+(?=[)#])")
UNSEARCHED = "---\nsearch: { exclude: true }\n---\n"


def relink(markdown, folder, sources):
    """Points a page's links at the site's pages, and adds the source files among them to a set."""

    def on_site(link):
        target = (folder / link[0]).resolve()
        if not target.is_file():
            return link[0]  # MkDocs reports it
        if target.is_relative_to(ROOT / "docs"):
            return str(target.relative_to(ROOT / "docs"))
        if target.parent == ROOT and target.suffix == ".md":
            return target.name
        sources.add(target.relative_to(ROOT))
        return f"source/{target.relative_to(ROOT)}.md"

    return LINK.sub(on_site, markdown)


def on_files(files, config):
    sources = set()
    for page in files.documentation_pages():
        page.content_string = relink(page.content_string, ROOT / "docs", sources)
    for path in ROOT.glob("*.md"):
        content = relink(path.read_text("utf-8"), ROOT, sources)
        files.append(File.generated(config, path.name, content=content))
    for path in sources:
        code = (ROOT / path).read_text("utf-8")
        content = f"{UNSEARCHED}# `{path}`\n\n````{path.suffix[1:]}\n{code}````\n"
        uri, unlisted = f"source/{path}.md", InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, uri, content=content, inclusion=unlisted))
