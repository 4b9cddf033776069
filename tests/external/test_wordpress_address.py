"""WordPress behind nginx, which is not told of the edge, learns each visitor's address from the plugin."""

from harness import Programs, fetch
from wordpress import FORM, WordPress


def test_comments_have_their_writers_addresses_and_only_the_edge_is_believed(programs: Programs) -> None:
    site = WordPress(programs, "6.8", "twentytwentythree")
    site.activate()
    post = site.rest("POST posts", title="Open", status="publish", comment_status="open")["id"]
    forged = {**FORM, "Host": site.host, "X-Real-IP": "203.0.113.9"}
    writers = {"127.0.0.2": site.url, "127.0.0.3": site.url, "127.0.0.4": site.origin}
    for address, server in writers.items():
        comment = f"comment_post_ID={post}&comment=From+{address}&author=R&email={address}@example.com"
        assert (
            fetch(f"{server}/wp-comments-post.php", forged, "POST", comment.encode(), address).status == 302
        )
    addresses = "return wp_list_pluck(get_comments(['post_id' => $post]), 'comment_author_IP');"
    assert sorted(site.php(addresses, post=post)) == list(writers)

    # A page that may be stored is the same for every address.
    site.add_plugin("add_action('wp_footer', fn() => print(\"<i>$_SERVER[REMOTE_ADDR]</i>\"));")
    assert b"<i>127.0.0.1</i>" in fetch(f"{site.url}/?new", {}, "GET", None, "127.0.0.2").body
    assert site.complaints() == []
