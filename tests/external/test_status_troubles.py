"""The status page when the origin, the edge, its disk or its fleet fails."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import Browser, expect

from harness import Programs, fetch, free_port
from scripted_origin import Origin
from status_page import Status, opened, settings


def test_a_stopped_origin_is_an_alert_in_view_until_it_is_back(
    status: Status, scripted_origin: Origin
) -> None:
    status.visit("/a")
    status("#live").scroll_into_view_if_needed()
    scripted_origin.stop()
    status.visit(*["/a", "/b"] * 10)
    status.expect_alert(f"The origin {scripted_origin.url} of news is down.")
    expect(status("#troubles")).to_contain_text("10 of 21 answers in the last minute had a 5xx status.")
    expect(status.figure("Errors")).to_have_text("47.6%")
    scripted_origin.start()
    assert {reply.outcome for reply in status.visit("/a", "/a")} == {"200 HIT"}
    expect(status.row("#origins", "news").locator("strong")).to_have_text("Up")
    expect(status("#troubles")).not_to_contain_text("is down")


def test_an_origin_is_unchecked_until_it_answers_and_down_when_it_dies_while_all_traffic_hits(
    status: Status, scripted_origin: Origin
) -> None:
    state = status.row("#origins", "news").locator("strong")
    expect(state).to_have_text("Unchecked")
    expect(status("#origins .good")).to_have_count(0)
    status.visit("/a")
    expect(state).to_have_text("Up")
    scripted_origin.stop()
    assert status.outcomes("/a", "/a") == ["HIT", "HIT"]
    expect(state).to_have_text("Down")
    status.expect_alert("of news is down.")
    assert "(news) is DOWN" in status.edge.command("stats")


def test_a_delivery_to_a_mistyped_webhook_is_a_warning(status: Status) -> None:
    fetch(f"{status.edge.url}/.selvedge/hooks/csm?token=s", method="POST", body=b"{}")
    expect(status("#verdict.warning")).to_contain_text("A delivery reached no webhook.")
    expect(status("#troubles")).to_contain_text(re.compile('named "csm".*The webhooks are: cms'))


def test_an_origin_that_answers_500_is_failing(status: Status) -> None:
    status.visit(*["/broken"] * 50)
    status.expect_alert("of news is failing.")
    expect(status.row("#origins", "news")).to_have_text(re.compile("Failing050.*it answered 500 Internal"))


def test_an_origin_that_hangs_is_shown_with_those_who_wait(status: Status, scripted_origin: Origin) -> None:
    with ThreadPoolExecutor(30) as pool:
        replies = pool.map(status.visit, [f"/slow/{page}" for page in range(30)])
        status.expect_alert("of news is not answering.")
        expect(status("#troubles")).to_contain_text("with 30 requests waiting")
        expect(status.figure("Waiting now")).to_have_text("30")
        expect(status("#waiting .legend")).to_contain_text("Peak: 30")
        scripted_origin.release()
        assert {reply.status for [reply] in replies} == {200}
    expect(status("#verdict")).to_have_text("Nothing is wrong.")


def test_a_frozen_or_stopped_edge_leaves_old_figures_and_a_restart_is_said(
    status: Status, programs: Programs, scripted_origin: Origin
) -> None:
    status.visit(*["/a"] * 10)
    expect(status.figure("Hits")).to_have_text("90%")
    status.watch()
    process, old = status.edge.process, "The edge does not answer. The figures below are old: they are from"
    process.child.send_signal(signal.SIGSTOP)
    status.expect_alert(old)
    expect(status("#status")).to_have_class("old")
    status.check_accessibility()
    process.child.send_signal(signal.SIGCONT)
    expect(status("#verdict")).to_have_text("Nothing is wrong.")
    expect(status("#notice")).to_be_hidden()
    process.kill()
    status.expect_alert(old)
    expect(status.purge("tag", "a")).to_contain_text("the purge may not be in force")
    status.edge = programs.edge(settings(scripted_origin), admin_port=urlsplit(status.edge.admin).port or 0)
    status.visit(*["/a"] * 20)
    status("#live").scroll_into_view_if_needed()
    expect(status("#notice")).to_be_in_viewport(ratio=1)
    expect(status("#notice")).to_have_text(re.compile(r"Restarted \d+ s ago\."))
    expect(status.figure("Hits")).to_have_text("95%")
    expect(status("#status")).to_have_class("")
    expect(status("#tail-state")).to_have_text("Watching.")
    status.page.get_by_role("button", name="Dismiss").click()
    status.visit("/a")
    expect(status.figure("Answers")).to_have_text("21")
    expect(status("#notice")).to_be_hidden()


def test_a_failing_disk(
    shared_browser: Browser, programs: Programs, scripted_origin: Origin, tmp_path: Path
) -> None:
    edge = programs.edge(settings(scripted_origin, 'disk = { path = "store", size = "16MiB" }'))
    with opened(shared_browser, edge) as status:
        status.visit("/a")
        expect(status("#totals")).to_contain_text("On disk: 1 file,")
        # Every file is first written under this name.
        (tmp_path / "store/selvedge-draft").mkdir()
        assert {reply.status for reply in status.visit(*[f"/{page}" for page in range(20)])} == {200}
        status.expect_alert("The disk is out of use.")
        expect(status("#troubles")).to_contain_text("files cannot be written")
        status.check_accessibility()


def test_a_fleet(shared_browser: Browser, programs: Programs, scripted_origin: Origin) -> None:
    port = free_port()
    nats = programs.start("nats-server", "-js", "-sd", "nats", "-a", "127.0.0.1", "-p", str(port))
    nats.listens(port)
    cluster = f'cluster = {{ nats = "127.0.0.1:{port}", listen = 0, secret = "shared", node = "edge-%s"%s }}'
    nodes = [programs.edge(settings(scripted_origin, cluster % (number, ""))) for number in (1, 2)]
    with opened(shared_browser, nodes[0]) as status:
        expect(status("#nodes tbody strong")).to_have_text(["Up", "Up"])
        expect(status("#verdict")).to_have_text("Nothing is wrong.")
        programs.edge(settings(scripted_origin, cluster % (3, ', placement = "multi-probe"')))
        expect(status("#troubles")).to_contain_text("The node edge-3 disagrees on placement")
        nodes[1].process.kill()
        status.expect_alert("The node edge-2 is silent.")
        expect(status.purge("tag", "home")).to_contain_text("It is not confirmed by edge-2.")
        status.check_accessibility()
        nats.kill()
        status.expect_alert("This node is out of touch with its cluster.")
        expect(status("#nodes .good")).to_have_count(0)
