"""Apollo Client reads Yoga and Apollo Server through the edge, and its mutations are the only purges."""

import json
import os
import re
from collections.abc import Callable
from random import Random
from urllib.parse import urlencode

import pytest

from editing import Action, Page, Trial
from harness import HERE, ROOT, Programs, Reply, fetch

SEED = int(os.environ.get("EDIT_SEED", "1"))
MODES = ["post", "get", "persisted", "persisted-get"]
# The heading in docs/bodies.md under which each server's edge.toml stands.
HEADINGS = {"yoga": "## GraphQL", "apollo": "### Apollo Server"}


def settings_in_guide(server: str) -> str:
    section = (ROOT / "docs/bodies.md").read_text().partition(f"\n{HEADINGS[server]}\n")[2]
    return re.findall(r"```toml\n(.*?)```", section, re.DOTALL)[0]


class Blog:
    def __init__(self, programs: Programs, server: str) -> None:
        self.api, self.front = (
            "http://127.0.0.1:"
            + programs.start("node", HERE / "apps/graphql" / name, server).prints(r"port (\d+)")[1]
            for name in ("api.js", "front.js")
        )
        self.edge = programs.edge(settings_in_guide(server).replace("http://127.0.0.1:4000", self.api))

    def ask(self, operation: str, mode: str = "post", server: str = "", **headers: str) -> Reply:
        query = urlencode({"api": f"{server or self.edge.url}/graphql", "operation": operation})
        return fetch(f"{self.front}/{mode}?{query}", headers)

    def posts(self) -> list[dict]:
        return json.loads(self.ask("{ posts { id comments { id } } }", server=self.api).body)["posts"]

    def pages(self) -> list[Page]:
        """A page's target is its mode and its query."""
        one = "{ post(id: %s) { id title author { id name } } }"
        queries = [one % post["id"] for post in self.posts()]
        queries += [f"{{ post(id: {post}) {{ id comments {{ id text }} }} }}" for post in range(12)]
        queries += [f"{{ author(id: {author}) {{ id name posts {{ id title }} }} }}" for author in range(6)]
        queries += [f'{{ posts(topic: "t{topic}") {{ id title }} }}' for topic in range(4)]
        queries += ["{ posts(first: 5) { id title author { id name } } }", "{ postCount }", one % 100]
        return [Page(f"{MODES[sum(query.encode()) % len(MODES)]} {query}") for query in queries]


def mutation(name: str, text: Callable[[str, str], str], site_wide: bool = False) -> Action[Blog]:
    """`text` takes the ids of a post that has a comment, and of that comment."""

    def run(blog: Blog, chance: Random) -> None:
        post = chance.choice([post for post in blog.posts() if post["comments"]])
        call = text(post["id"], post["comments"][0]["id"]).replace("NEW", f'"{chance.random()}"')
        reply = blog.ask(f"mutation {{ {call} }}", chance.choice(["post", "persisted"]))
        assert reply.outcome == "200 BYPASS", reply.body

    return Action(name, run, site_wide)


ACTIONS = [
    mutation("edit a title", lambda post, _: f"editPost(id: {post}, title: NEW) {{ id }}"),
    mutation("move a post to an empty list", lambda post, _: f'editPost(id: {post}, topic: "t3") {{ id }}'),
    mutation("add a post", lambda *_: 'addPost(title: NEW, by: 1, topic: "t0") { id }'),
    mutation("add an author's first post", lambda *_: 'addPost(title: NEW, by: 5, topic: "t1") { id }'),
    mutation("delete a post", lambda post, _: f"deletePost(id: {post}) {{ id }}"),
    mutation(
        "delete a post, with no entity in the answer", lambda post, _: f"hidePost(id: {post})", site_wide=True
    ),
    mutation("rename an author", lambda post, _: f"editAuthor(id: {int(post) % 5}, name: NEW) {{ id }}"),
    mutation("add a comment", lambda post, _: f"addComment(on: {post}, text: NEW) {{ id }}"),
    mutation("add a post's first comment", lambda *_: "addComment(on: 11, text: NEW) { id }"),
    mutation("edit a comment", lambda _, comment: f"editComment(id: {comment}, text: NEW) {{ id }}"),
    mutation("delete a comment", lambda _, comment: f"deleteComment(id: {comment}) {{ id }}"),
]


@pytest.fixture(params=HEADINGS)
def blog(programs: Programs, request: pytest.FixtureRequest) -> Blog:
    return Blog(programs, request.param)


def test_no_page_is_stale_after_edits_creations_and_deletions(blog: Blog) -> None:
    class ThroughApollo(Trial):
        def get(self, server: str, page: Page) -> Reply:
            mode, query = page.target.split(" ", 1)
            return blog.ask(query, mode, server)

    trial = ThroughApollo(blog.edge, blog.api, blog.pages)
    trial.fill()
    assert {page.target.split()[0] for page in trial.stored} == set(MODES)
    trial.run(ACTIONS, blog, SEED)
    assert trial.stale == {}
    assert trial.kept >= 0.7
    behind_its_back = 'mutation { editAuthor(id: 0, name: "Unheard") { id } }'
    unheard = Action("not through the edge", lambda *_: blog.ask(behind_its_back, server=blog.api))
    assert trial.step(unheard, blog, Random(SEED)).stale


@pytest.mark.parametrize("mode", MODES)
def test_errors_and_answers_to_credentials_are_not_shared(blog: Blog, mode: str) -> None:
    for name in ["Bearer ann", "Bearer bo"] * 2:
        assert json.loads(blog.ask("{ me }", mode, Authorization=name).body) == {"me": name}
        assert json.loads(blog.ask("{ me }", mode).body) == {"me": None}
        broken = blog.ask("{ postCount broken }", mode)
        assert (broken.body, broken.headers["x-cache"] == "HIT") == (b"It is broken", False)
    assert blog.ask("{ me }", mode).outcome == "200 HIT"
