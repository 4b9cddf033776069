"""Real php-fpm, with the edge in front of it by flags alone, and nginx to compare with."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from harness import Edge, Process, Programs, binary


class PhpFpm:
    process: Process

    def __init__(self, programs: Programs, ini: Sequence[str] = (), pool: str = "") -> None:
        """`ini` are options such as -dmemory_limit=1G, and `pool` is more lines of its one pool."""
        self.programs, self.ini = programs, ini
        self.socket = programs.folder / "php.sock"
        (programs.folder / "fpm.conf").write_text(
            f"[global]\nerror_log = {programs.folder}/fpm.log\n"
            f"[www]\nlisten = {self.socket}\npm = static\npm.max_children = 5\n{pool}"
        )
        self.start()

    def start(self) -> None:
        self.socket.unlink(missing_ok=True)
        folders = map(Path, os.environ["PATH"].split(":"))
        program = next(program for place in folders for program in place.glob("php-fpm*"))
        self.process = self.programs.start(
            program, "-F", "-R", "-y", self.programs.folder / "fpm.conf", *self.ini
        )
        self.process.until("it has its socket", self.socket.exists)

    def edge(self, root: Path, *flags: str, port: int = 0, admin_port: int = 0) -> Edge:
        ports = ("--listen", f"127.0.0.1:{port}", "--admin", f"127.0.0.1:{admin_port}")
        site = ("--root", root, "--php-fpm", self.socket, *flags)
        process = self.programs.start(binary("selvedge"), "serve", *site, *ports)
        admin = process.prints(r"admin API on (http://\S+)")[1]
        return Edge(process, process.prints(r"listening on (http://\S+)")[1], admin, None)

    def nginx(self, root: Path, more: str = "") -> str:
        """Debian's own variables and types, and a front controller. It gives its URL."""
        # Debian's file leaves the port out of the host.
        variables = re.sub(r"fastcgi_param +HTTP_HOST .*", "", Path("/etc/nginx/fastcgi_params").read_text())
        server = f"""
            root {root}; index index.php index.html; absolute_redirect off; client_max_body_size 0;
            include /etc/nginx/mime.types; default_type application/octet-stream;
            {more}
            location / {{ try_files $uri $uri/ /index.php$is_args$args; }}
            location ~ \\.php(/|$) {{
                fastcgi_split_path_info ^(.+?\\.php)(/.*)$;
                set $path_info $fastcgi_path_info;
                try_files $fastcgi_script_name /index.php$is_args$args;
                {variables}
                fastcgi_param PATH_INFO $path_info if_not_empty;
                fastcgi_param SCRIPT_FILENAME $document_root$fastcgi_script_name;
                fastcgi_buffer_size 256k; fastcgi_buffers 4 256k;
                fastcgi_pass unix:{self.socket};
            }}
        """
        return f"http://127.0.0.1:{self.programs.nginx(server)}"
