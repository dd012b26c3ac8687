"""Chromium browses a small site behind HAProxy and nginx, on loopback. Are the views just its navigations?

It needs chromium, chromedriver, nginx and haproxy on the PATH.
"""

import argparse
import os
import shutil
import socket
import subprocess
import tempfile
import time
import wave
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
from harness import header, krimp_spark, row
from selenium import webdriver

AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
WITH_HEADERS = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" '
    '"$http_user_agent" "$http_sec_fetch_dest" "$http_sec_purpose" "$sent_http_content_type"'
)
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
http {{
    types {{ text/html html; text/css css; application/pdf pdf; video/webm webm; }}
    default_type application/json;
    log_format headers '{headers}';
    client_body_temp_path temporary; proxy_temp_path temporary; fastcgi_temp_path temporary;
    uwsgi_temp_path temporary; scgi_temp_path temporary;
    server {{
        listen 127.0.0.1:{port}; root site; absolute_redirect off; add_header Cache-Control no-cache;
        access_log combined.log combined; access_log headers.log headers;
        location = /pricing {{ return 301 /plans/; }}
        location = /signup {{ return 303 /thanks/; }}
        location ~ ^/(status|track|suggest)$ {{ return 200 '{{}}'; }}
    }}
}}
"""
HAPROXY = """
global
    log stdout format raw local0
defaults
    mode http
    log global
    option httplog
    timeout connect 5s
    timeout client 30s
    timeout server 30s
frontend site
    bind 127.0.0.1:{front}
    capture request header Referer len 200
    capture request header User-Agent len 200
    default_backend nginx
backend nginx
    server one 127.0.0.1:{port}
"""
LINKS = {"pricing": "/pricing", "docs": "/docs", "tour": "/tour/", "manual": "/manual.pdf", "home": "/"}
PAGES = {
    "": '<link rel=prefetch href=/offers/><script>fetch("/suggest?q=a"); navigator.sendBeacon("/track", "x")</script>',
    "plans": "<form method=post action=/signup><input name=mail value=a><button id=send>Send</button></form>",
    "thanks": "",
    "offers": "",
    "docs": '<script>setInterval(() => fetch("/status"), 1200)</script>',
    "tour": "<video src=/tour.webm autoplay muted></video>",
}
# What the script clicks, and the page that the server must then have served.
CLICKS = [
    ("pricing", "/plans/"),
    ("send", "/thanks/"),
    ("docs", "/docs/"),
    ("tour", "/tour/"),
    ("home", "/"),
    ("manual", "/manual.pdf"),
]


def write_site(folder: Path) -> None:
    links = "".join(f'<a id={name} href="{target}">{name}</a> ' for name, target in LINKS.items())
    for name, body in PAGES.items():
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "index.html").write_text(f"<!doctype html><link rel=stylesheet href=/site.css>{links}{body}")
    (folder / "site.css").write_text("a { margin: 1em }")
    with wave.open(str(folder / "tour.webm"), "wb") as sound:  # a browser plays what it finds, whatever the name
        sound.setparams((2, 2, 44_100, 0, "NONE", ""))
        sound.writeframes(bytes(30_000_000))
    (folder / "manual.pdf").write_bytes(_pdf(b"%" * 30_000_000))


def _pdf(drawing: bytes) -> bytes:
    parts = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R>>",
        b"<</Length %d>>stream\n%s\nendstream" % (len(drawing), drawing),
    ]
    text, index = b"%PDF-1.4\n", b"xref\n0 5\n0000000000 65535 f \n"
    for number, part in enumerate(parts, 1):
        text, index = text + b"%d 0 obj\n%s\nendobj\n" % (number, part), index + b"%010d 00000 n \n" % len(text)
    return text + index + b"trailer<</Size 5/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % len(text)


def browse(home: str, profile: Path) -> Iterator[str]:
    """Yield the page of each navigation."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update", "no-first-run"]
    flags += [f"user-agent={AGENT}", f"user-data-dir={profile}", *["no-sandbox"] * (os.geteuid() == 0)]
    for flag in [*flags, "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(home)
        yield "/"
        for name, page in CLICKS:
            time.sleep(6)
            browser.find_element("id", name).click()
            yield page
        time.sleep(6)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def served_and_browsed(folder: Path) -> list[str]:
    ports = {"port": free_port(), "front": free_port()}
    write_site(folder / "site")
    (folder / "nginx.conf").write_text(NGINX.format(headers=WITH_HEADERS, **ports))
    (folder / "haproxy.cfg").write_text(HAPROXY.format(**ports))
    with ExitStack() as stack:
        log = stack.enter_context(open(folder / "haproxy.log", "w"))
        for words in (["nginx", "-p", folder, "-c", "nginx.conf"], ["haproxy", "-db", "-f", folder / "haproxy.cfg"]):
            stack.callback(stack.enter_context(subprocess.Popen(words, stdout=log)).terminate)
        return list(browse(f"http://localhost:{ports['front']}/", folder / "profile"))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        navigations = served_and_browsed(folder := Path(scratch))
        header("Log", "Lines", "Views", "Equal to the navigations", "Filtered")
        for name, options in {"headers": ["--format", WITH_HEADERS], "combined": [], "haproxy": []}.items():
            counts = krimp_spark("sessionise", folder / f"{name}.log", *options, output=folder / "out").manifest[
                "counts"
            ]
            pages = pd.read_parquet(folder / "out/views").sort_values("time").page.tolist()
            row(name, counts["lines"], len(pages), pages == navigations or pages, counts["filtered_by_reason"])
