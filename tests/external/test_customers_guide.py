"""docs/customers.md, typed from top to bottom."""

from harness import Programs
from manual import Terminal
from scripted_origin import Origin


def test_a_customer_is_added_to_a_running_edge(programs: Programs, scripted_origin: Origin) -> None:
    changes = {"3000": str(scripted_origin.port), "0.0.0.0": "127.0.0.1"}
    with Terminal(programs, "customers.md", changes) as terminal:
        terminal.run("> admin-token")
        terminal.save(
            "sites/first.toml", '[[site]]\nhosts = ["first.example.com"]\norigins = ["127.0.0.1:3000"]'
        )
        terminal.serve(terminal.example("toml", "include"))
        terminal.type("curl -i http://first.example.com/  # shows: MISS")

        programs.certificate("shop.example.com")
        terminal.type("cp site.pem sites/shop.pem; cp site.key sites/shop.key")
        terminal.run("> sites/shop.token")
        terminal.save("sites/shop.toml", terminal.example("toml", "purge_token"))
        # With this variable, the command would not read the token from edge.toml.
        terminal.type("unset SELVEDGE_ADMIN")
        terminal.save("edge.toml", terminal.example("toml", "include") + 'listen = "127.0.0.1:8081"')
        assert "Opened: compat port" in terminal.run("selvedge reload")
        terminal.run("--resolve")
        terminal.run("-X PURGE")
        terminal.type("curl -i https://shop.example.com/  # shows: MISS")
        terminal.type("curl -i http://first.example.com/  # shows: HIT")
