"""Real WordPress on PHP-FPM, nginx and MariaDB, with the plugin installed from its zip."""

import base64
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from editing import Page, Trial
from harness import APPS, HERE, ROOT, Edge, Programs, Reply, fetch, free_port, run

SCRIPTS = HERE / "apps" / "wordpress"
PASSWORD = "correct horse"
SITE_TOKEN = "site-token"
PLUGIN = "selvedge/selvedge.php"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def cookies(reply: Reply) -> dict[str, str]:
    return {"Cookie": "; ".join(line.split(";")[0] for line in reply.headers.get_all("set-cookie", []))}


class WordPress:
    edge: Edge

    def __init__(
        self, programs: Programs, version: str, theme: str, constants: bool = True, opcache_seconds: int = 0
    ) -> None:
        """With `constants`, wp-config.php names the edge. The plugin is not yet active.

        PHP notices a changed file after `opcache_seconds`.
        """
        self.opcache_seconds = opcache_seconds
        self.programs, self.port, self.admin_port = programs, free_port(), free_port()
        self.url, self.host = f"http://127.0.0.1:{self.port}", f"127.0.0.1:{self.port}"
        run("cp", "-a", APPS / f"wordpress-{version}" / "usr" / "share", programs.folder)
        self.root = programs.folder / "share" / "wordpress"
        self.content = self.root / "wp-content"
        self.log = programs.folder / "php.log"
        self.log.touch()
        (programs.folder / "opcache").mkdir()
        self.constants: dict[str, object] = {
            "DB_NAME": "wp",
            "DB_USER": "root",
            "DB_PASSWORD": "",
            "DB_HOST": f"127.0.0.1:{programs.mariadb('wp')}",
            "WP_DEFAULT_THEME": theme,
            # Application passwords need this or HTTPS.
            "WP_ENVIRONMENT_TYPE": "local",
            "WP_HTTP_BLOCK_EXTERNAL": True,
            "DISABLE_WP_CRON": True,
            "AUTOMATIC_UPDATER_DISABLED": True,
        }
        edge = {"SELVEDGE_URL": f"http://127.0.0.1:{self.admin_port}", "SELVEDGE_TOKEN": SITE_TOKEN}
        self.configure(**(edge if constants else {}))
        (self.content / "mu-plugins").mkdir()
        shutil.copy(SCRIPTS / "extras.php", self.content / "mu-plugins")
        built = run(ROOT / "integrations" / "wordpress" / "build", programs.folder / "selvedge.zip")
        with zipfile.ZipFile(built.strip()) as archive:
            archive.extractall(self.content / "plugins")
        self.script("install.php", PASSWORD)
        self.password = self.script("seed.php", PASSWORD)
        self.origin = self._serve()
        self.start_edge()

    def configure(self, **constants: object) -> None:
        self.constants.update(constants)
        lines = [f"define('{name}', {json.dumps(value)});" for name, value in self.constants.items()]
        lines += ["$table_prefix = 'wp_';", "require_once ABSPATH . 'wp-settings.php';"]
        # WordPress hides notices unless it is debugging, which would also turn some of its caches off.
        refusal = "['function' => fn() => false, 'accepted_args' => 0]"
        hook = f"$wp_filter['enable_wp_debug_mode_checks'][10][] = {refusal};"
        (self.root / "wp-config.php").write_text("\n".join(["<?php", hook, *lines]))

    def start_edge(self) -> None:
        recipe = (ROOT / "examples" / "recipes" / "wordpress.toml").read_text()
        recipe = recipe.replace("example.com", "127.0.0.1").replace("http://127.0.0.1:3000", self.origin)
        # Readers make pages hot, and later tests expect a purge to lead to a miss.
        recipe = recipe.replace("[[site]]\n", "[[site]]\nrefetch_purged = false\n")
        admin = f'token = "admin-token", site_tokens = [{{ site = "wordpress", token = "{SITE_TOKEN}" }}]'
        settings = f'log.access = "off"\nadmin = {{ {admin} }}\n{recipe}'
        self.edge = self.programs.edge(settings, self.port, admin_port=self.admin_port)

    def activate(self) -> None:
        self.php(f"activate_plugin('{PLUGIN}', '', is_multisite());")

    def add_plugin(self, code: str) -> None:
        """It replaces the one added before. OPcache misses a change within a second, so its name is new."""
        for earlier in (self.content / "mu-plugins").glob("more-*.php"):
            earlier.unlink()
        (self.content / "mu-plugins" / f"more-{uuid.uuid4()}.php").write_text(f"<?php {code}")

    def script(self, name: str, *arguments: str) -> Any:
        command = ("php", *self._ini(), SCRIPTS / name, self.root, self.host, *arguments)
        return json.loads(run(*command, timeout=120))

    def php(self, code: str, **variables: object) -> Any:
        """Runs code as WP-CLI would, and gives what it returns."""
        return self.script("run.php", code, json.dumps(variables))

    def rest(self, line: str, **fields: object) -> Any:
        """A call of the REST API by the administrator, through the edge."""
        method, route = line.split()
        return self.call(method, route, json.dumps(fields).encode(), {"Content-Type": "application/json"})

    def call(self, method: str, route: str, body: bytes, headers: Mapping[str, str]) -> Any:
        login = {"Authorization": "Basic " + base64.b64encode(f"admin:{self.password}".encode()).decode()}
        url = self.url + (route if route.startswith("/") else f"/wp-json/wp/v2/{route}")
        reply = fetch(url, {**headers, **login}, method, None if method == "GET" else body)
        assert reply.status < 300, reply.body
        return json.loads(reply.body)

    def log_in(self, user: str) -> dict[str, str]:
        """The header with the user's cookies."""
        form = urlencode({"log": user, "pwd": PASSWORD}).encode()
        return cookies(fetch(f"{self.url}/wp-login.php", FORM, "POST", form))

    def run_cron(self) -> None:
        """As a system's cron would. Over HTTP, wp-cron.php answers before it has done anything."""
        run("php", *self._ini(), self.root / "wp-cron.php", env={"HTTP_HOST": self.host})

    def purges(self) -> list[dict[str, Any]]:
        """The edge's record, newest first."""
        reply = fetch(f"{self.edge.admin}/purges", {"Authorization": "Bearer admin-token"})
        return list(json.loads(reply.body)["purges"])

    def trial(self) -> Trial:
        return Trial(self.edge, self.origin, lambda: [Page(target) for target in self.script("urls.php")])

    def complaints(self) -> list[str]:
        """PHP's notices and errors in the plugin, and the database's."""
        lines = self.log.read_text().splitlines()
        return [
            line for line in lines if any(word in line for word in ("elvedge", "database error", "Fatal"))
        ]

    def _ini(self) -> list[str]:
        settings = {"error_reporting": -1, "log_errors": 1, "display_errors": 0, "error_log": self.log}
        settings |= {
            "opcache.revalidate_freq": self.opcache_seconds,
            "opcache.file_update_protection": 0,
            "sendmail_path": "true",
        }
        settings |= {"opcache.enable_cli": 1, "opcache.file_cache": self.programs.folder / "opcache"}
        return [f"-d{name}={value}" for name, value in settings.items()]

    def _serve(self) -> str:
        port, folder = free_port(), self.programs.folder
        pool = f"[www]\nlisten = 127.0.0.1:{port}\npm = static\npm.max_children = 5\n"
        (folder / "fpm.conf").write_text(f"[global]\nerror_log = {folder}/fpm.log\n{pool}")
        folders = map(Path, os.environ["PATH"].split(":"))
        program = next(program for place in folders for program in place.glob("php-fpm*"))
        self.programs.start(program, "-F", "-R", "-y", folder / "fpm.conf", *self._ini()).listens(port)
        passed = (
            "QUERY_STRING REQUEST_METHOD CONTENT_TYPE CONTENT_LENGTH REQUEST_URI SERVER_PROTOCOL REMOTE_ADDR"
        )
        parameters = "".join(f"fastcgi_param {name} ${name.lower()};" for name in passed.split())
        server = f"""
            root {self.root}; index index.php; absolute_redirect off;
            types {{ text/css css; text/javascript js; image/png png; }}
            rewrite ^/second(/wp-(admin|includes|content)/.*|/wp-.*\\.php)$ $1;
            location / {{ try_files $uri $uri/ /index.php$is_args$args; }}
            location ~ \\.php$ {{
                {parameters}
                fastcgi_param SCRIPT_FILENAME $document_root$fastcgi_script_name;
                fastcgi_param SCRIPT_NAME $fastcgi_script_name;
                fastcgi_param SERVER_NAME $host;
                fastcgi_param HTTP_HOST $http_host;
                fastcgi_pass 127.0.0.1:{port};
            }}
        """
        return f"http://127.0.0.1:{self.programs.nginx(server)}"
