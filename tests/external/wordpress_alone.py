"""WordPress with no web server but the edge. nginx is there only to say what each page should be."""

from php import PhpFpm
from wordpress import WordPress


class WordPressAlone(WordPress):
    def _serve(self) -> str:
        self.php_fpm = PhpFpm(self.programs, self._ini())
        return self.php_fpm.nginx(self.root, "server_name 127.0.0.1;")

    def start_edge(self) -> None:
        ports = {"port": self.port, "admin_port": self.admin_port}
        self.edge = self.php_fpm.edge(self.root, "--preset", "wordpress", **ports)
