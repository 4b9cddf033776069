"""What editors, readers, cron and plugins do to a WordPress site."""

import io
from collections.abc import Callable
from random import Random
from typing import Any
from urllib.parse import urlencode

from PIL import Image

from editing import Action
from harness import fetch
from wordpress import WordPress

Edit = Callable[[WordPress, Random], object]
ACTIONS: list[Action[WordPress]] = []
BLOCK_THEME_ACTIONS: list[Action[WordPress]] = []
CLASSIC_THEME_ACTIONS: list[Action[WordPress]] = []


def action(
    into: list[Action[WordPress]] = ACTIONS, site_wide: bool = False, changes_pages: bool = True
) -> Callable[[Edit], Edit]:
    def add(edit: Edit) -> Edit:
        into.append(Action(edit.__name__.replace("_", " "), edit, site_wide, changes_pages))
        return edit

    return add


def word(chance: Random) -> str:
    return f"w{chance.randrange(10**8)}"


def one(site: WordPress, chance: Random, kind: str = "posts", query: str = "") -> Any:
    found = site.rest(f"GET {kind}?context=edit&per_page=100&orderby=id&{query}")
    return chance.choice([item for item in found if not item.get("password")])


def edit(site: WordPress, chance: Random, kind: str = "posts", **fields: object) -> Any:
    return site.rest(f"POST {kind}/{one(site, chance, kind)['id']}", **fields)


def category(site: WordPress, chance: Random) -> int:
    return int(one(site, chance, "categories", "exclude=1&hide_empty=true")["id"])


def draft(site: WordPress, chance: Random, **fields: object) -> int:
    return int(site.rest("POST posts", title=word(chance), content=word(chance), **fields)["id"])


def upload(site: WordPress, chance: Random) -> int:
    image = io.BytesIO()
    Image.new("RGB", (400, 300), chance.randrange(1 << 24)).save(image, "PNG")
    headers = {"Content-Type": "image/png", "Content-Disposition": f"attachment; filename={word(chance)}.png"}
    return int(site.call("POST", "media", image.getvalue(), headers)["id"])


@action()
def publish_a_post(site: WordPress, chance: Random) -> None:
    draft(site, chance, status="publish", categories=[category(site, chance)])


@action()
def publish_a_backdated_draft(site: WordPress, chance: Random) -> None:
    post = draft(site, chance, date=f"2024-03-{chance.randrange(10, 28)}T12:00:00")
    site.rest(f"POST posts/{post}", status="publish")


@action()
def publish_by_cron_at_a_url_that_was_missing(site: WordPress, chance: Random) -> None:
    post = draft(site, chance, status="future", slug="coming-soon", date="2099-01-01T00:00:00")
    fetch(f"{site.url}/coming-soon/")
    # The test cannot wait, so the post and its event are moved into the past without telling anyone.
    site.php(
        """remove_all_actions('clean_post_cache');
        $date = gmdate('Y-m-d H:i:s', time() - 5);
        $wpdb->update($wpdb->posts, ['post_date' => $date, 'post_date_gmt' => $date], ['ID' => $id]);
        clean_post_cache($id);
        _set_cron_array([]);
        wp_schedule_single_event(time() - 5, 'publish_future_post', [$id]);""",
        id=post,
    )
    site.run_cron()


@action(changes_pages=False)
def save_a_draft(site: WordPress, chance: Random) -> None:
    site.rest(f"POST posts/{draft(site, chance)}", content=word(chance), categories=[category(site, chance)])


@action()
def edit_a_text(site: WordPress, chance: Random) -> None:
    edit(site, chance, content=word(chance))


@action()
def edit_the_newest_text(site: WordPress, chance: Random) -> None:
    site.rest(f"POST posts/{site.rest('GET posts?per_page=1')[0]['id']}", content=word(chance))


@action()
def edit_a_text_that_a_shortcode_quotes(site: WordPress, chance: Random) -> None:
    site.php(
        """$quoted = (int) substr(get_page_by_path('about')->post_content, strlen('[quote id='));
        wp_update_post(['ID' => $quoted, 'post_content' => $new]);""",
        new=word(chance),
    )


@action()
def change_a_title(site: WordPress, chance: Random) -> None:
    edit(site, chance, title=f"A {word(chance)}")


@action()
def change_a_slug(site: WordPress, chance: Random) -> None:
    edit(site, chance, slug=word(chance))


@action()
def change_a_date(site: WordPress, chance: Random) -> None:
    edit(site, chance, date=f"2023-{chance.randrange(1, 13):02}-05T12:00:00")


@action()
def change_an_author(site: WordPress, chance: Random) -> None:
    site.rest(f"POST posts/{one(site, chance, query='author_exclude=1')['id']}", author=1)


@action()
def change_a_category(site: WordPress, chance: Random) -> None:
    new = category(site, chance)
    site.rest(f"POST posts/{one(site, chance, query=f'categories_exclude={new}')['id']}", categories=[new])


@action()
def add_a_new_tag(site: WordPress, chance: Random) -> None:
    site.php("wp_add_post_tags($id, $tag);", id=one(site, chance)["id"], tag=word(chance))


@action()
def change_only_a_custom_field(site: WordPress, chance: Random) -> None:
    post = chance.choice(
        [post for post in site.rest("GET posts?per_page=100") if post["meta"]["rating"] != 4]
    )
    site.php("update_post_meta($id, 'rating', 4);", id=post["id"])


@action()
def make_a_post_sticky(site: WordPress, chance: Random) -> None:
    site.rest(f"POST posts/{one(site, chance, query='sticky=false')['id']}", sticky=True)


@action()
def set_a_password(site: WordPress, chance: Random) -> None:
    site.rest(f"POST posts/{one(site, chance, query='sticky=false')['id']}", password="secret")


@action()
def make_a_post_private(site: WordPress, chance: Random) -> None:
    edit(site, chance, status="private")


@action()
def unpublish_a_post(site: WordPress, chance: Random) -> None:
    edit(site, chance, status="draft")


@action()
def trash_a_post(site: WordPress, chance: Random) -> None:
    site.rest(f"DELETE posts/{one(site, chance)['id']}")


@action()
def delete_the_newest_post(site: WordPress, chance: Random) -> None:
    site.rest(f"DELETE posts/{site.rest('GET posts?per_page=1')[0]['id']}?force=true")


@action()
def write_a_post_by_sql(site: WordPress, chance: Random) -> None:
    code = "$wpdb->update($wpdb->posts, ['post_title' => $new], ['ID' => $id]); clean_post_cache($id);"
    site.php(code, id=one(site, chance)["id"], new=word(chance))


@action()
def set_a_featured_image(site: WordPress, chance: Random) -> None:
    edit(site, chance, featured_media=upload(site, chance))


@action()
def describe_an_image(site: WordPress, chance: Random) -> None:
    site.php(
        "update_post_meta($id, '_wp_attachment_image_alt', $new);",
        id=one(site, chance, "media")["id"],
        new=word(chance),
    )


@action()
def delete_an_image(site: WordPress, chance: Random) -> None:
    oldest = site.rest("GET media?orderby=id&order=asc")[0]
    site.rest(f"DELETE media/{oldest['id']}?force=true")


@action()
def publish_a_page(site: WordPress, chance: Random) -> None:
    site.rest("POST pages", title=word(chance), status="publish")


@action()
def edit_a_page_that_is_in_the_menu(site: WordPress, chance: Random) -> None:
    site.rest(f"POST pages/{one(site, chance, 'pages', 'slug=contact')['id']}", content=word(chance))


@action()
def rename_and_move_a_page(site: WordPress, chance: Random) -> None:
    page, parent = (one(site, chance, "pages", f"slug={slug}")["id"] for slug in ("team", "contact"))
    site.rest(f"POST pages/{page}", title=word(chance), parent=parent)


@action()
def edit_a_synced_pattern(site: WordPress, chance: Random) -> None:
    edit(site, chance, "blocks", content=word(chance))


@action()
def comment_as_a_reader(site: WordPress, chance: Random) -> None:
    post_comment(site, chance, "")


def post_comment(site: WordPress, chance: Random, text: str) -> None:
    form = {
        "comment_post_ID": one(site, chance)["id"],
        "comment": f"{text} {word(chance)}",
        "author": "Reader",
    }
    body = urlencode({**form, "email": "reader@example.com"}).encode()
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert fetch(f"{site.url}/wp-comments-post.php", headers, "POST", body).status == 302


@action(changes_pages=False)
def get_spam(site: WordPress, chance: Random) -> None:
    for text in ("casino", "rude"):
        post_comment(site, chance, text)


def comment(site: WordPress, chance: Random) -> int:
    public = ",".join(
        str(post["id"]) for post in site.rest("GET posts?per_page=100") if not post["content"]["protected"]
    )
    return int(one(site, chance, "comments", f"post={public}")["id"])


@action()
def edit_a_comment(site: WordPress, chance: Random) -> None:
    site.rest(f"POST comments/{comment(site, chance)}", content=word(chance))


@action()
def unapprove_a_comment(site: WordPress, chance: Random) -> None:
    site.rest(f"POST comments/{comment(site, chance)}", status="hold")


@action()
def rename_a_category(site: WordPress, chance: Random) -> None:
    site.rest(f"POST categories/{category(site, chance)}", name=word(chance), slug=word(chance))


@action()
def move_a_category(site: WordPress, chance: Random) -> None:
    moved = one(site, chance, "categories", "exclude=1,3&hide_empty=true&parent=0")["id"]
    site.rest(f"POST categories/{moved}", parent=3)


@action()
def delete_a_tag(site: WordPress, chance: Random) -> None:
    site.rest(f"DELETE tags/{one(site, chance, 'tags', 'hide_empty=true')['id']}?force=true")


@action()
def rename_an_author(site: WordPress, chance: Random) -> None:
    site.rest(f"POST users/{chance.choice([2, 3, 4])}", name=word(chance))


@action()
def sell_out_by_sql(site: WordPress, chance: Random) -> None:
    code = """$id = get_posts(['post_type' => 'product', 'fields' => 'ids', 'orderby' => 'ID'])[$which];
        $row = ['post_id' => $id, 'meta_key' => '_stock_status'];
        $wpdb->update($wpdb->postmeta, ['meta_value' => 'outofstock'], $row);
        wp_cache_delete($id, 'post_meta');
        wp_cache_set_posts_last_changed();"""
    site.php(code, which=chance.randrange(3))


@action(site_wide=True)
def rename_the_site(site: WordPress, chance: Random) -> None:
    site.rest("POST settings", title=word(chance))


@action(site_wide=True)
def change_the_posts_on_a_page(site: WordPress, chance: Random) -> None:
    site.rest("POST settings", posts_per_page=15 - site.rest("GET settings")["posts_per_page"])


@action(CLASSIC_THEME_ACTIONS, site_wide=True)
def add_to_the_menu(site: WordPress, chance: Random) -> None:
    site.rest("POST menu-items", menus=site.rest("GET menus")[0]["id"], title=word(chance), url="/feed/")


@action(CLASSIC_THEME_ACTIONS, site_wide=True)
def add_a_widget(site: WordPress, chance: Random) -> None:
    site.rest(
        "POST widgets", id_base="block", sidebar="sidebar-1", instance={"raw": {"content": word(chance)}}
    )


@action(CLASSIC_THEME_ACTIONS, site_wide=True)
def add_custom_css(site: WordPress, chance: Random) -> None:
    site.php("wp_update_custom_css_post($css);", css=f".{word(chance)} {{}}")


@action(BLOCK_THEME_ACTIONS, site_wide=True)
def edit_the_footer(site: WordPress, chance: Random) -> None:
    theme = site.constants["WP_DEFAULT_THEME"]
    site.rest(f"POST template-parts/{theme}//footer", content=word(chance))


@action(BLOCK_THEME_ACTIONS, site_wide=True)
def edit_the_navigation(site: WordPress, chance: Random) -> None:
    links = f'<!-- wp:page-list /--><!-- wp:navigation-link {{"label":"{word(chance)}","url":"/feed/"}} /-->'
    site.rest("POST navigation", content=links, status="publish")


@action(BLOCK_THEME_ACTIONS, site_wide=True)
def change_the_styles(site: WordPress, chance: Random) -> None:
    styles = site.php("return WP_Theme_JSON_Resolver::get_user_global_styles_post_id();")
    site.rest(f"POST global-styles/{styles}", styles={"color": {"text": f"#{chance.randrange(1 << 24):06x}"}})
