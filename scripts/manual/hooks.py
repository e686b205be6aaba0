"""MkDocs' hooks. The site has the repository's layout, so that each link works in both."""

import posixpath
import re
from pathlib import Path

import reference
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
_SHOWN_AS_THEY_ARE = (".css", ".md", ".png", ".svg")


def _target(source: str, link: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), link))


def _needs_a_page(path: str) -> bool:
    """A browser would download source code, and not show it."""
    return (ROOT / path).is_file() and not path.endswith(_SHOWN_AS_THEY_ARE)


def _listing(path: str) -> str:
    code = (ROOT / path).read_text()
    return f"---\nsearch:\n  exclude: true\n---\n# {path}\n\n````{Path(path).suffix[1:]}\n{code}````\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Takes the README, the manual, and all that they link to."""
    waiting = ["README.md"]
    for file in [file for file in files if file.src_dir == config.docs_dir]:
        files.remove(file)
        waiting.append(f"docs/{file.src_uri}")
    seen = set()
    while waiting:
        if (path := waiting.pop()) in seen or not (ROOT / path).is_file():
            continue
        seen.add(path)
        if _needs_a_page(path):
            files.append(File.generated(config, f"{path}.md", content=_listing(path)))
        else:
            files.append(File(path, str(ROOT), config.site_dir, config.use_directory_urls))
        if path.endswith(".md"):
            waiting += [_target(path, link) for link in _LINK.findall((ROOT / path).read_text())]
    for name, text in reference.pages().items():
        files.append(File.generated(config, f"docs/reference/{name}.md", content=text))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.generated_by:
        return markdown
    source = page.file.src_uri
    return _LINK.sub(lambda link: link[0] + ".md" * _needs_a_page(_target(source, link[0])), markdown)
