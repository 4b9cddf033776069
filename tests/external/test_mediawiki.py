"""Real MediaWiki with no web server but the edge, set up by the text of docs/php.md."""

import contextlib
import io
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from random import Random
from typing import Any
from urllib.parse import quote

import pytest
from PIL import Image

from editing import Action, Page, Trial
from harness import APPS, ROOT, Programs, fetch, free_port, init, run
from php import PhpFpm
from visitors import Visitor

SEED = int(os.environ.get("EDIT_SEED", "1"))
PASSWORD = "correct horse battery"
ARTICLES = 12
GUIDE = (ROOT / "docs/php.md").read_text().split("\n## MediaWiki\n")[1]


def example(language: str) -> str:
    return GUIDE.split(f"```{language}\n")[1].split("```")[0]


class Wiki:
    def __init__(self, programs: Programs) -> None:
        self.programs, self.root = programs, programs.folder / "wiki"
        # Debian's links lead to folders of the system, and no extension is needed.
        shutil.copytree(
            APPS / "mediawiki/usr/share/mediawiki",
            self.root,
            ignore=lambda folder, names: (
                ["extensions-core", "extensions", "images", "config", "LocalSettings.php"]
                * folder.endswith("share/mediawiki")
            ),
        )
        (self.root / "images").mkdir()
        port, purge_port = free_port(), str(free_port())
        self.url, self.host = f"http://127.0.0.1:{port}", f"127.0.0.1:{port}"
        (programs.folder / "opcache").mkdir()
        self.ini = ["-dopcache.enable_cli=1", f"-dopcache.file_cache={programs.folder}/opcache"]
        self.maintain(
            *("install", "--dbtype=sqlite", f"--dbpath={programs.folder}/data", f"--server={self.url}"),
            *("--scriptpath=", f"--pass={PASSWORD}", "--skins=Vector", "The Test Wiki", "Ada"),
        )
        with (self.root / "LocalSettings.php").open("a") as settings:
            settings.write(example("php").replace("8082", purge_port))
            settings.write(
                f"$wgEnableUploads = true; $wgRateLimits = []; $wgCacheDirectory = '{programs.folder}/cache';"
            )
            settings.write("$wgUseImageMagick = false;")
        self.php = PhpFpm(programs, self.ini)
        site = example("toml").replace("8082", purge_port).replace("/var/www/wiki", str(self.root))
        site = site.replace("/run/php/php-fpm.sock", str(self.php.socket)).replace(
            "wiki.example.com", "127.0.0.1"
        )
        # Readers make pages hot, and the trial expects a purge to lead to a miss.
        self.edge = programs.edge(site.replace("[[site]]\n", "[[site]]\nrefetch_purged = false\n"), port)
        self.editor = self.visitor()
        token = self.api(action="query", meta="tokens", type="login")["query"]["tokens"]["logintoken"]
        self.api(
            action="clientlogin", username="Ada", password=PASSWORD, logintoken=token, loginreturnurl=self.url
        )
        self.token = self.api(action="query", meta="tokens")["query"]["tokens"]["csrftoken"]

    def visitor(self, **cookies: str) -> Visitor:
        return Visitor("visitor", self.url, cookies, {"Host": self.host})

    def maintain(self, *arguments: str) -> None:
        run("php", *self.ini, self.root / "maintenance/run.php", *arguments, timeout=120)

    def api(self, **fields: str) -> Any:
        answer = json.loads(self.editor.post("/api.php", format="json", **fields).body)
        assert "error" not in answer, answer
        return answer

    def change(self, action: str, **fields: str) -> None:
        self.api(action=action, token=self.token, **fields)

    def upload(self, chance: Random) -> None:
        image = io.BytesIO()
        Image.new("RGB", (chance.randrange(300, 400), 200), chance.randrange(1 << 24)).save(image, "PNG")
        (self.programs.folder / "Logo.png").write_bytes(image.getvalue())
        fields = [
            "action=upload",
            "format=json",
            "filename=Logo.png",
            "ignorewarnings=1",
            f"token={self.token}",
        ]
        form = [word for field in fields for word in ("--form-string", field)]
        form += ["-F", f"file=@{self.programs.folder}/Logo.png"]
        cookies = "; ".join(f"{name}={value}" for name, value in self.editor.cookies.items())
        assert '"result":"Success"' in run("curl", "-sS", "-b", cookies, *form, f"{self.url}/api.php")

    def pages(self) -> list[Page]:
        titles = [
            page["title"].replace(" ", "_")
            for namespace in ("0", "6", "10", "14")
            for page in self.api(action="query", list="allpages", apnamespace=namespace, aplimit="max")[
                "query"
            ]["allpages"]
        ]
        article = self.visitor().get("/wiki/Article_5").body.decode()
        images = re.findall(r'src="(/images/[^"]+)"', article)
        assert images, article
        articles = [f"/wiki/{quote(title, safe=':')}" for title in [*titles, "Wanted"]]
        return [Page(target) for target in [*articles, *images, "/index.php?title=Article_1&action=history"]]


@pytest.fixture(scope="module")
def wiki(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Wiki]:
    with contextlib.closing(Programs(tmp_path_factory.mktemp("mediawiki"))) as programs:
        wiki = Wiki(programs)
        wiki.upload(Random(0))
        texts = {
            "Template:Notice": "A notice.",
            "Category:Topic": "A topic.",
            ".NET": "A platform.",
            "Setup.php": "A file.",
        }
        extras = [
            "",
            "{{Notice}}",
            "{{Notice}}",
            "[[Wanted]] [[Article 8]]",
            "[[Category:Topic]]",
            "[[File:Logo.png|100px]]",
        ]
        extras += ["", "", "[[Category:Topic]]"]
        for number in range(ARTICLES):
            texts[f"Article {number}"] = f"Text {number}. " + "".join(extras[number : number + 1])
        texts["Alias"] = "#REDIRECT [[Article 0]]"
        for title, text in texts.items():
            wiki.change("edit", title=title, text=text)
        wiki.maintain("runJobs")
        yield wiki


def action(name: str, edit: Callable[[Wiki, str], object]) -> Action[Wiki]:
    """`edit` gets a new word. The jobs that follow it are run as the guide's timer would."""

    def with_jobs(wiki: Wiki, chance: Random) -> None:
        edit(wiki, f"w{chance.randrange(10**8)}")
        wiki.maintain("runJobs")

    return Action(name, with_jobs)


def append(title: str, text: str = "") -> Callable[[Wiki, str], None]:
    return lambda wiki, word: wiki.change("edit", title=title, appendtext=f" {word} {text}")


def edit_by_the_form_as_a_reader(wiki: Wiki, word: str) -> None:
    reader = wiki.visitor()
    page = reader.get("/index.php?title=Article_6&action=edit").body.decode()
    hidden = {
        name: value for value, name in re.findall(r'<input type="hidden" value="([^"]*)" name="(\w+)"', page)
    }
    assert (
        reader.post("/index.php?title=Article_6&action=submit", **hidden, wpTextbox1=word, wpSave="1").status
        == 302
    )
    assert word.encode() in reader.get("/wiki/Article_6").body


def delete_or_restore(wiki: Wiki, _: str) -> None:
    exists = "-1" not in wiki.api(action="query", titles="Article 8")["query"]["pages"]
    wiki.change("delete" if exists else "undelete", title="Article 8")


ACTIONS = [
    action("edit an article", append("Article 1")),
    action("edit the target of a redirect", append("Article 0")),
    action("edit a template", append("Template:Notice")),
    action("create a page that a red link names", append("Wanted")),
    action(
        "add an article to a category",
        lambda wiki, word: append(f"New {word}", "[[Category:Topic]]")(wiki, word),
    ),
    action("use an image", lambda wiki, word: append(f"New {word}", "[[File:Logo.png]]")(wiki, word)),
    action("edit a page whose name starts with a dot", append(".NET")),
    action("edit a page that is named like a script", append("Setup.php")),
    action("edit by the form as a reader", edit_by_the_form_as_a_reader),
    action("move an article", lambda wiki, word: wiki.change("move", to=word, **{"from": "Article 7"})),
    action("delete or restore an article", delete_or_restore),
    action("upload a new version of an image", lambda wiki, word: wiki.upload(Random(word))),
]


def settled(body: bytes) -> bytes:
    """Scripts and comments hold the id and the times of each request."""
    return re.sub(rb"<script>.*?</script>|<!--.*?-->", b"", body, flags=re.DOTALL)


def test_no_page_is_stale_and_most_stay_hits(wiki: Wiki) -> None:
    trial = Trial(wiki.edge, wiki.php.nginx(wiki.root), wiki.pages, settled)
    trial.run(ACTIONS, wiki, SEED)
    assert trial.stale == {}
    assert trial.kept >= 0.8


def test_readers_share_pages_whatever_their_harmless_cookies_and_editors_get_their_own(wiki: Wiki) -> None:
    page = "/wiki/Article_9"
    wiki.visitor().await_hit(page)
    for cookies in (
        {"_ga": "GA1.1.1"},
        {"_ga": "GA1.1.2"},
        {"my_wikiUserName": "Ada", "my_wikimwclientpreferences": "a"},
    ):
        assert wiki.visitor(**cookies).get(page).outcome == "200 HIT"
    own = wiki.editor.get(page)
    assert (own.outcome, b'"wgUserName":"Ada"' in own.body) == ("200 BYPASS", True)
    assert b'"wgUserName":null' in wiki.visitor().get(page).body
    styles = "/load.php?lang=en&modules=skins.vector.styles&only=styles&skin=vector-2022"
    wiki.visitor().await_hit(styles)
    assert wiki.editor.get(styles).outcome == "200 HIT"


def test_what_its_htaccess_files_deny_is_not_served(wiki: Wiki) -> None:
    denying = [
        file.parent
        for file in wiki.root.rglob(".htaccess")
        if re.search("(?i)all denied|deny from all", file.read_text())
    ]
    assert len(denying) >= 5
    for folder in denying:
        (folder / "secret.txt").touch()
        reply = fetch(f"{wiki.url}/{folder.relative_to(wiki.root)}/secret.txt")
        assert (reply.status, "hidden-file" in reply.headers["cache-status"]) == (404, True), folder


def test_init_recognises_it(wiki: Wiki) -> None:
    assert init(wiki.programs.folder, wiki.url)[0] == "mediawiki"


def test_an_expired_page_covers_an_outage_although_it_says_must_revalidate(wiki: Wiki) -> None:
    page = wiki.visitor().await_hit("/wiki/Article_10")
    assert "must-revalidate" in page.headers["cache-control"]
    wiki.edge.command("purge", "--soft", "--url", f"{wiki.url}/wiki/Article_10")
    wiki.php.process.stop()
    try:
        covered = wiki.visitor().get("/wiki/Article_10")
        assert (covered.outcome, covered.body) == ("200 STALE", page.body)
    finally:
        wiki.php.start()
