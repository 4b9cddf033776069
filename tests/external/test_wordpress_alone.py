"""Real WordPress with no web server but the edge, which is started by flags alone."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

from harness import APPS, Programs, Reply, fetch, free_port, run
from php import PhpFpm
from visitors import Visitor

PASSWORD = "correct horse"


def field(page: Reply, pattern: str) -> str:
    found = re.search(pattern, page.body.decode())
    assert found, page.body[-2000:]
    return found[1]


def submit(visitor: Visitor, page: str, action: str, nonce: str = "_wpnonce", **fields: str) -> Reply:
    """Sends a form of wp-admin, with the nonce that its page has."""
    fields[nonce] = field(visitor.get(page), f'name="{nonce}" value="(\\w+)"')
    return visitor.post(action, **fields)


def log_in(visitor: Visitor, folder: str = "") -> None:
    visitor.cookies.clear()
    visitor.get(f"{folder}/wp-login.php")
    assert visitor.post(f"{folder}/wp-login.php", log="ada", pwd=PASSWORD, testcookie="1").status == 302


def test_from_installing_to_a_network_of_sites(programs: Programs) -> None:
    # As WordPress's own download is: with no link that leads out, and not yet configured.
    root = programs.folder / "wordpress"
    shutil.copytree(APPS / "wordpress-6.8/usr/share/wordpress", root, ignore=dangling_links)
    (root / "wp-config.php").unlink(missing_ok=True)
    (root / "wp-content/mu-plugins").mkdir()
    # A test asks nothing of wordpress.org, and runs no cron job beside its steps.
    (root / "wp-content/mu-plugins/offline.php").write_text(
        "<?php define('WP_HTTP_BLOCK_EXTERNAL', true); define('DISABLE_WP_CRON', true);"
    )
    limits = ["-dupload_max_filesize=64M", "-dpost_max_size=64M", "-dsendmail_path=true"]
    php = PhpFpm(programs, [*limits, "-dopcache.revalidate_freq=0", "-dopcache.file_update_protection=0"])
    edge = php.edge(root, "--preset", "wordpress", port=free_port())
    host = {"Host": urlsplit(edge.url).netloc}
    admin, reader = Visitor("admin", edge.url, headers=host), Visitor("reader", edge.url, headers=host)

    # Installing
    assert admin.get("/").headers["location"] == f"{edge.url}/wp-admin/setup-config.php"
    database = {"dbname": "wp", "uname": "root", "pwd": "", "dbhost": f"127.0.0.1:{programs.mariadb('wp')}"}
    admin.post("/wp-admin/setup-config.php?step=2", **database, prefix="wp_", language="")
    account = {"user_name": "ada", "admin_password": PASSWORD, "admin_password2": PASSWORD}
    done = admin.post(
        "/wp-admin/install.php?step=2", weblog_title="Alone", admin_email="ada@example.com", **account
    )
    assert b"Success!" in done.body
    assert [reader.get(path).status for path in ("/wp-config.php", "/.htaccess")] == [404, 404]

    # Logging in, and pretty links
    log_in(admin)
    settings = "/wp-admin/options-permalink.php"
    assert b"/index.php/%postname%/" not in admin.get(settings).body
    submit(admin, settings, settings, selection="/%postname%/", permalink_structure="/%postname%/")
    # It writes its rules when the page is shown again.
    admin.get(settings)
    assert [reader.get("/hello-world/").outcome for _ in range(2)] == ["200 MISS", "200 HIT"]
    assert b"wpadminbar" in admin.get("/hello-world/").body
    assert reader.get("/no-such-post/").status == 404
    style = "/wp-includes/css/dashicons.css?ver=6.8"
    assert [visitor.get(style).outcome for visitor in (reader, admin)] == ["200 MISS", "200 HIT"]

    # The REST API, and 50 MB by it and by the form
    def rest(method: str, route: str, body: bytes, **headers: str) -> dict[str, str]:
        nonce = admin.get("/wp-admin/admin-ajax.php?action=rest-nonce").body.decode()
        cookies = "; ".join(f"{name}={value}" for name, value in admin.cookies.items())
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        reply = fetch(edge.url + route, {"Cookie": cookies, "X-WP-Nonce": nonce, **headers}, method, body)
        assert reply.status in (200, 201), reply.body
        return dict(json.loads(reply.body))

    post = b'{"title": "By REST", "status": "publish"}'
    assert (
        rest("POST", "/wp-json/wp/v2/posts", post, Content_Type="application/json")["link"]
        == f"{edge.url}/by-rest/"
    )
    assert [post["slug"] for post in json.loads(reader.get("/wp-json/wp/v2/posts").body)] == [
        "by-rest",
        "hello-world",
    ]
    document = programs.folder / "large.pdf"
    document.write_bytes(b"%PDF-1.4\n" + Random(1).randbytes(50_000_000))
    named = {"Content_Type": "application/pdf", "Content_Disposition": "attachment; filename=rest.pdf"}
    by_rest = rest("POST", "/wp-json/wp/v2/media", document.read_bytes(), **named)["source_url"]
    nonce = field(admin.get("/wp-admin/media-new.php"), r'name="_wpnonce" value="(\w+)"')
    form = ["-F", f"async-upload=@{document}", "-F", "action=upload-attachment", "-F", f"_wpnonce={nonce}"]
    form += ["-b", "; ".join(f"{name}={value}" for name, value in admin.cookies.items())]
    uploaded = run(
        "curl", "-sS", "-H", "Transfer-Encoding: chunked", *form, f"{edge.url}/wp-admin/async-upload.php"
    )
    for url in (by_rest, json.loads(uploaded)["data"]["url"]):
        assert hashlib.sha256(fetch(url).body).digest() == hashlib.sha256(document.read_bytes()).digest()
    (root / "wp-content/uploads/shell.php").write_text("<?php echo 'ran';")
    assert reader.get("/wp-content/uploads/shell.php").status == 404

    # Two readers comment at once. WordPress would refuse the second if it saw one address.
    for number in (2, 3):
        comment = f"comment_post_ID=1&comment=Text+{number}&author=R&email=r{number}@example.com".encode()
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        assert (
            fetch(f"{edge.url}/wp-comments-post.php", kind, "POST", comment, f"127.0.0.{number}").status
            == 302
        )

    # A network, with its second site in a folder
    def configure(lines: str) -> None:
        config = root / "wp-config.php"
        # OPcache misses a change within a second.
        later = config.stat().st_mtime + 2
        config.write_text(config.read_text().replace("<?php", f"<?php\n{lines}", 1))
        os.utime(config, (later, later))

    configure("define('WP_ALLOW_MULTISITE', true);")
    page = submit(
        admin, "/wp-admin/network.php", "/wp-admin/network.php", sitename="All", email="ada@example.com"
    )
    configure("\n".join(re.findall(r"^define\(.*;$", page.body.decode(), re.MULTILINE)))
    log_in(admin)
    blog = {"blog[domain]": "second", "blog[title]": "Second", "blog[email]": "ada@example.com"}
    new_site = "/wp-admin/network/site-new.php"
    assert submit(admin, new_site, f"{new_site}?action=add-site", "_wpnonce_add-blog", **blog).status == 302
    assert b"<title>Second" in reader.get("/second/").body
    log_in(admin, "/second")
    assert admin.get("/second/wp-admin").headers["location"] == "/second/wp-admin/"
    assert b"Dashboard &lsaquo; Second" in admin.get("/second/wp-admin/").body
    assert reader.get(f"/second{style}").body == reader.get(style).body
    link = rest("POST", "/second/wp-json/wp/v2/posts", post, Content_Type="application/json")["link"]
    assert ("/second/" in link, fetch(link).status) == (True, 200)


def dangling_links(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if not Path(folder, name).exists()]
