"""The built book, in a real browser with no network."""

import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from tests.support import ROOT, lacking
from tools import book

pytestmark = pytest.mark.site
# Chromium's own background traffic is off, and no name but the loopback address resolves.
OFFLINE = [
    "--disable-background-networking",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FAULTS = """async () => {
    if (window.MathJax?.startup?.promise) await MathJax.startup.promise;
    const all = selector => [...document.querySelectorAll(selector)];
    const prose = document.querySelector("article").cloneNode(true);
    prose.querySelectorAll("pre, code, mjx-container, .cell_output").forEach(node => node.remove());
    return [
        ...all("article .math").filter(node => !node.querySelector("svg")).map(node => "raw TeX: " + node.textContent),
        ...all("[data-mml-node=merror], mjx-container [fill=red]").map(() => "TeX error"),
        ...(prose.textContent.match(/\\$|\\\\[a-z]+|\\{glue|\\{cite/g) ?? []).map(text => "markup in prose: " + text),
        ...all("article img").filter(image => !image.naturalWidth).map(image => "broken image: " + image.src),
        ...all("article img").filter(image => !/ /.test(image.alt)).map(image => "no alternative text: " + image.src),
        ...(document.documentElement.scrollWidth > innerWidth ? ["sideways scroll"] : []),
    ];
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def test_every_page_renders_offline_at_desktop_and_phone_widths(tmp_path):
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        lacking("install Chromium, and put it on the PATH")
    book.build(tmp_path / "site")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    origin, faults, formulas = f"http://127.0.0.1:{server.server_port}/", [], 0

    links = set()

    def only_local(route):
        if route.request.url.startswith(origin):
            route.continue_()
        else:
            faults.append(f"remote request: {route.request.url}")
            route.abort()

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        page.route("**/*", only_local)
        page.on("pageerror", lambda error: faults.append(f"{page.url}: {error}"))
        page.on("console", lambda line: line.type == "error" and faults.append(f"{line.location['url']}: {line.text}"))
        for name in re.findall(r"(?:root|file): (\S+)", (ROOT / "_toc.yml").read_text()):
            for width in (1280, 390):
                page.set_viewport_size({"width": width, "height": 900})
                page.goto(f"{origin}{name}.html")
                faults += [f"{name} at {width}: {fault}" for fault in page.evaluate(FAULTS)]
            links |= set(page.evaluate("[...document.links].map(link => link.href.split('#')[0])"))
            formulas += page.locator("mjx-container svg").count()
        page.goto(f"{origin}search.html?q=Vadam")
        page.wait_for_selector("#search-results a[href*='vadam_vs_adam']")
    server.shutdown()
    local = [link.removeprefix(origin) for link in links if link.startswith(origin)]
    faults += [f"broken link: {link}" for link in local if not (tmp_path / "site" / link).exists()]
    assert faults == [] and formulas > 50


@pytest.mark.parametrize("page", ["README.md", "book/index.md"])
def test_the_examples_run_outside_the_checkout(tmp_path, page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    subprocess.run([sys.executable, "-W", "error::RuntimeWarning", "-c", "\n".join(examples)], cwd=tmp_path, check=True)
