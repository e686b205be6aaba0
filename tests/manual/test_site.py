"""Builds the site strictly, so that a broken link or a page that the navigation lacks fails."""

import functools
import http.server
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from public_names import public_names

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder


def test_the_reference_has_every_public_name(site):
    index = json.loads((site / "search/search_index.json").read_text())["docs"]
    titles = {entry["title"] for entry in index if entry["location"].startswith("docs/reference/")}
    assert {name.path for name in public_names() if name.text} - titles == set()


def test_a_search_leads_to_the_reference(site):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        sync_playwright() as playwright,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        only_this_machine = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=only_this_machine)
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/index.html?q=logsumexp")
        page.locator(".md-search-result a[href*='#sklogsumexp']").click()
        signature = page.locator("#sklogsumexp + div").inner_text()
        browser.close()
        server.shutdown()
    assert "sk.logsumexp(x, axis=None, keepdims=False)" in signature
