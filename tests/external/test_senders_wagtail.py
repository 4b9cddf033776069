"""A real Wagtail site behind its recipe, edited through the edge as a browser would."""

import sys
from http.cookies import SimpleCookie
from urllib.parse import urlencode

from harness import Programs, Reply, fetch, free_port, init, run
from senders import HOST, Site, serve_recipe

SETTINGS = """
INSTALLED_APPS += ["wagtail.contrib.frontend_cache"]
WAGTAILFRONTENDCACHE = {{
    "selvedge": {{
        "BACKEND": "wagtail.contrib.frontend_cache.backends.HTTPBackend",
        "LOCATION": "{location}",
    }},
}}
WAGTAIL_ENABLE_UPDATE_CHECK = False
"""

CONTENT = f"""
from django.contrib.auth.models import User
from django.core.management import call_command
from home.models import HomePage
from wagtail.models import Site

call_command("migrate", verbosity=0)
User.objects.create_superuser("editor", password="editor-password")
Site.objects.update(hostname="{HOST}")
home = HomePage.objects.get()
home.add_child(instance=HomePage(title="About", slug="about"))
print(home.add_child(instance=HomePage(title="First headline", slug="news")).id)
"""


class Editor:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.jar = SimpleCookie()

    @property
    def cookies(self) -> str:
        return "; ".join(f"{name}={cookie.value}" for name, cookie in self.jar.items() if cookie.value)

    def keep(self, reply: Reply) -> Reply:
        for line in reply.headers.get_all("set-cookie", []):
            self.jar.load(line)
        return reply

    def submit(self, target: str, fields: dict[str, str]) -> None:
        assert self.keep(self.site.get(target, self.cookies)).outcome == "200 BYPASS"
        form = urlencode({"csrfmiddlewaretoken": self.jar["csrftoken"].value, **fields}).encode()
        headers = {"Host": HOST, "Cookie": self.cookies, "Content-Type": "application/x-www-form-urlencoded"}
        assert self.keep(fetch(self.site.edge.url + target, headers, "POST", form)).status == 302


def test_visitors_hit_editors_bypass_and_publishing_refreshes(programs: Programs) -> None:
    project, port, compat_port = programs.folder / "cms", free_port(), free_port()
    project.mkdir()
    run(sys.executable, "-m", "wagtail.bin.wagtail", "start", "cms", project)
    with (project / "cms" / "settings" / "dev.py").open("a") as settings:
        settings.write(SETTINGS.format(location=f"http://127.0.0.1:{compat_port}"))
    manage = (sys.executable, project / "manage.py")
    page_id = run(*manage, "shell", "--no-imports", "--command", CONTENT, timeout=300).split()[-1]
    programs.start(*manage, "runserver", "--noreload", f"127.0.0.1:{port}").listens(port)
    assert init(programs.folder, f"http://127.0.0.1:{port}")[0] == "wagtail"
    site = serve_recipe(programs, "wagtail", f"http://127.0.0.1:{port}", compat_port=compat_port)
    site.fill("/news/", "/about/")

    editor = Editor(site)
    editor.submit("/admin/login/", {"username": "editor", "password": "editor-password"})
    outcome, text = site.see("/news/", editor.cookies)
    assert (outcome, "wagtail-userbar" in text) == ("200 BYPASS", True)

    edit = f"/admin/pages/{page_id}/edit/"
    fields = {"title": "Second headline", "slug": "news", "comments-TOTAL_FORMS": "0"}
    fields["comments-INITIAL_FORMS"] = "0"
    editor.submit(edit, fields)
    outcome, text = site.see("/news/")
    assert (outcome, "First headline" in text, "wagtail-userbar" in text) == ("200 HIT", True, False)

    editor.submit(edit, {**fields, "action-publish": "action-publish"})
    outcome, text = site.see("/news/")
    assert (outcome, "Second headline" in text) == ("200 MISS", True)
    assert [site.get(page).outcome for page in ("/news/", "/about/")] == ["200 HIT"] * 2
