"""Less usual ways in which plugins read and write. Each write works, and the page follows it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

import pytest

from harness import Programs, fetch
from wordpress import FORM, WordPress

COLUMNS = (
    "name varchar(50), visit_date varchar(9), clicks int DEFAULT 0, downloads int DEFAULT 0, "
    "code char(2) CHARACTER SET ascii, `desc` varchar(9), `from` varchar(9)"
)
NAMES = 'echo implode($wpdb->get_col("SELECT name FROM $table"));'
RENAME = "$wpdb->update($table, ['name' => 'new'], ['id' => 1]);"


@dataclass
class Case:
    """Each has a table of its own, `$table`, whose first row is named "old"."""

    page: str
    write: str = ""
    before: str = ""
    write_prints: bytes = b""


CASES = {
    "an insert and then another": Case(
        NAMES,
        "$wpdb->insert($table, ['name' => 'new']); $wpdb->insert($wpdb->links, ['link_name' => 'log']);",
    ),
    "text that another column could not hold": Case(
        NAMES, "echo $wpdb->insert($table, ['name' => 'new é']);", write_prints=b"1"
    ),
    "an insert id that is asked for late": Case(
        NAMES,
        """get_transient('count'); $wpdb->insert($table, ['name' => 'new']); set_transient('count', 'two');
        echo $wpdb->insert_id;""",
        "set_transient('count', 'one');",
        b"2",
    ),
    "a write under a lock": Case(
        NAMES, f"""$wpdb->query("LOCK TABLES $table WRITE"); {RENAME} $wpdb->query('UNLOCK TABLES');"""
    ),
    "SQL after a line of comment": Case(
        r'echo $wpdb->get_var("-- Names\nSELECT name FROM $table");',
        r"""$wpdb->query("# Rename\nUPDATE $table SET name = 'new' WHERE id = 1");""",
    ),
    "an id with a slug": Case(
        """echo $wpdb->get_var("SELECT name FROM $table WHERE id = '1-a-slug'");""", RENAME
    ),
    "a column that is no count of visits": Case(
        'echo implode($wpdb->get_row("SELECT * FROM $table", ARRAY_N));',
        "$wpdb->update($table, ['visit_date' => 'new'], ['id' => 1]);",
    ),
    "a row in which each render counts itself": Case(
        """echo $wpdb->get_row("SELECT * FROM $table WHERE id = 1")->name;
        $wpdb->query("UPDATE $table SET clicks = clicks + 1 WHERE id = 1");""",
        RENAME,
    ),
    "an option that a render rewrites once": Case(
        """$daily = get_option('daily'); echo $daily['text'];
        isset($daily['checked']) || update_option('daily', $daily + ['checked' => time()]);""",
        "update_option('daily', ['text' => 'new'] + get_option('daily'));",
        "update_option('daily', ['text' => 'old']);",
    ),
    "a field that a render rewrites once": Case(
        "echo $price = trim(get_user_meta(1, 'price', true)); update_user_meta(1, 'price', $price);",
        "update_user_meta(1, 'price', 'new');",
        "update_user_meta(1, 'price', 'old ');",
    ),
    "a page that logs each render in an option": Case(
        f"{NAMES} update_option('log', [...get_option('log'), uniqid()]);",
        RENAME,
        "update_option('log', []);",
    ),
    "a transient that only another request makes": Case(
        "echo get_transient('report') ? 'new' : 'old';",
        """get_transient('report')
        || set_transient('report', $wpdb->get_var("SELECT name FROM $table"), 600);""",
    ),
    "a write in a shutdown function": Case(
        NAMES, f"register_shutdown_function(function () use ($wpdb, $table) {{ {RENAME} }});"
    ),
    "a write in the last shutdown hook": Case(
        "echo get_option('last');",
        "add_action('shutdown', fn() => update_option('last', 'new'), PHP_INT_MAX);",
    ),
    "a write in a destructor": Case(
        "echo get_option('destroyed');",
        """$object = new class { function __destruct() { update_option('destroyed', 'new'); } };
        add_filter('keeps_it', [$object, '__destruct']);""",
    ),
    "an insert in a transaction": Case(
        NAMES, "$wpdb->query('BEGIN'); $wpdb->insert($table, ['name' => 'new']); $wpdb->query('COMMIT');"
    ),
    "an update in a transaction": Case(
        NAMES, f"$wpdb->query('START TRANSACTION'); {RENAME} $wpdb->query('COMMIT');"
    ),
    "a replacement in a transaction": Case(
        NAMES,
        """$wpdb->query('SET autocommit = 0'); $wpdb->replace($table, ['id' => 1, 'name' => 'new']);
        $wpdb->query('COMMIT');""",
    ),
    "an insert through another connection": Case(
        NAMES, "(new wpdb(DB_USER, DB_PASSWORD, DB_NAME, DB_HOST))->insert($table, ['name' => 'new']);"
    ),
    "a column that is named like a keyword": Case(
        'echo $wpdb->get_var("SELECT `desc` FROM $table WHERE id = 1");',
        "$wpdb->update($table, ['desc' => 'new'], ['id' => 1]);",
    ),
    "a column that is named like a clause": Case(
        'echo $wpdb->get_var("SELECT name, `from` FROM $table WHERE id = 1");', RENAME
    ),
    "fields in a plugin's own table": Case(
        "$wpdb->eventmeta = 'wp_eventmeta'; echo get_metadata('event', 1, 'venue', true);",
        "$wpdb->eventmeta = 'wp_eventmeta'; update_metadata('event', 1, 'venue', 'new');",
        """$wpdb->query('CREATE TABLE wp_eventmeta
        (meta_id int AUTO_INCREMENT PRIMARY KEY, event_id int, meta_key text, meta_value text)');""",
    ),
    "a table that is joined to comments": Case(
        """$join = " JOIN $table x ON x.name = 'new'";
        add_filter('comments_clauses', fn($clauses) => ['join' => $clauses['join'] . $join] + $clauses);
        echo get_comments(['count' => true]) ? 'new' : 'old';""",
        RENAME,
    ),
    "a page that counts its renders in a shutdown function": Case(
        """echo $wpdb->get_row("SELECT * FROM $table WHERE id = 1")->name;
        register_shutdown_function(fn() => $wpdb->query("UPDATE $table SET clicks = clicks + 1"));""",
        RENAME,
    ),
    "a page that sets a flag in its row and clears it": Case(
        """echo $wpdb->get_row("SELECT * FROM $table WHERE id = 1")->name;
        foreach (['on', null] as $code) { $wpdb->update($table, ['code' => $code], ['id' => 1]); }""",
        RENAME,
    ),
    "a page that deletes an option and adds it again": Case(
        f"{NAMES} delete_option('again'); add_option('again', uniqid());", RENAME
    ),
    "a page that logs in an option that is not there yet": Case(
        f"{NAMES} update_option('fresh_log', [...get_option('fresh_log', []), uniqid()]);", RENAME
    ),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[WordPress]:
    with contextlib.closing(Programs(tmp_path_factory.mktemp("odd"))) as programs:
        site = WordPress(programs, "6.8", "twentytwentythree")
        site.configure(DB_CHARSET="utf8mb4")
        site.activate()
        yield site
        assert site.complaints() == []


def add_page(site: WordPress, page: str, write: str = "", table: str = "") -> None:
    start = f"global $wpdb; $table = '{table}';"
    site.add_plugin(f"""
        add_action('template_redirect', function () {{ {start} {page} exit; }}, 0);
        add_action('wp_loaded', function () {{ if ($_POST) {{ {start} {write} exit; }} }});
    """)


def set_up(site: WordPress, table: str, case: Case) -> str:
    """Gives the page's URL."""
    create = f"CREATE TABLE {table} (id int AUTO_INCREMENT PRIMARY KEY, {COLUMNS}) CHARACTER SET utf8mb4"
    site.php(f"$wpdb->query('{create}'); $wpdb->insert('{table}', ['name' => 'old']); {case.before}")
    add_page(site, f"if (isset($_GET['case'])) {{ {case.page} }}", case.write, table)
    return f"{site.url}/?case={table}"


def store(*pages: str) -> None:
    for page in pages:
        assert [fetch(page).outcome for _ in range(5)][-1] == "200 HIT", page


def write(site: WordPress) -> bytes:
    return fetch(f"{site.url}/", FORM, "POST", b"write=1").body


@pytest.mark.parametrize("name", CASES)
def test_the_page_is_stored_and_then_purged_alone(site: WordPress, name: str) -> None:
    url, other = set_up(site, f"wp_case{list(CASES).index(name)}", CASES[name]), f"{site.url}/?other"
    store(other, url, other)
    assert b"new" not in fetch(url).body
    assert write(site) == CASES[name].write_prints
    assert b"new" in fetch(url).body
    assert fetch(other).outcome == "200 HIT"


@pytest.mark.parametrize(
    ("table", "begin", "statement"),
    [
        ("wp_seats1", "START TRANSACTION", RENAME),
        ("wp_seats2", "START TRANSACTION", "$wpdb->insert($table, ['name' => 'new']);"),
        ("wp_seats3", "-- Book a seat\nBEGIN", RENAME),
        ("wp_seats4", "SET SESSION innodb_lock_wait_timeout = 5, autocommit = 0", RENAME),
    ],
)
def test_a_transaction_sees_what_was_committed_before_its_own_first_select(
    site: WordPress, table: str, begin: str, statement: str
) -> None:
    booking = f"""$wpdb->query('{begin}'); {statement} $wpdb->query('DO 1');
        $other = (new wpdb(DB_USER, DB_PASSWORD, DB_NAME, DB_HOST))->dbh;
        $other->query("INSERT INTO $wpdb->links (link_name, link_notes) VALUES ('$table', '')");
        echo $wpdb->get_var("SELECT COUNT(*) FROM $wpdb->links WHERE link_name = '$table'");
        $wpdb->query('COMMIT');"""
    url = set_up(site, table, Case(NAMES, booking))
    store(url)
    assert write(site) == b"1"
    assert b"new" in fetch(url).body


def test_a_transaction_keeps_its_isolation_level_and_gets_no_select_of_the_plugins(site: WordPress) -> None:
    steps = """add_filter('query', function ($sql) { echo strtok($sql, ' '), ' '; return $sql; });
        $wpdb->query('SET TRANSACTION ISOLATION LEVEL READ COMMITTED'); $wpdb->query('START TRANSACTION');
        $wpdb->query("UPDATE $table SET name = 'new'");
        $wpdb->query("INSERT INTO $table (name) VALUES ('a')");
        $wpdb->query('COMMIT'); remove_all_filters('query', 10);"""
    url = set_up(site, "wp_levels", Case(NAMES, steps))
    store(url)
    # The filter sees a statement before the plugin does, so the one SELECT is in fact sent before SET.
    sent = [verb for verb in write(site).decode().split() if verb != "SHOW"]
    assert sent == ["SET", "SELECT", "START", "UPDATE", "INSERT", "COMMIT"]
    assert fetch(url).body == b"newa"


def test_a_write_of_more_than_memory_holds_is_done(site: WordPress) -> None:
    fill = """$wpdb->query('ALTER TABLE wp_large ADD text longtext');
        $wpdb->query("INSERT INTO wp_large (name, text) SELECT 'x', REPEAT('x', 14e6) FROM seq_1_to_5");"""
    delete = """ini_set('memory_limit', '64M'); echo $wpdb->query("DELETE FROM $table WHERE name = 'x'");"""
    url = set_up(site, "wp_large", Case(NAMES, delete, fill))
    store(url)
    assert write(site) == b"5"
    assert fetch(url).body == b"old"


def test_a_page_that_was_rendered_while_a_row_was_away_is_purged(site: WordPress) -> None:
    # The request that writes asks for the page in the middle of its work.
    rebuild = f"""$wpdb->delete($table, ['id' => 1]);
        echo strlen(file_get_contents('{site.url}/?case=wp_rebuilt&late'));
        $wpdb->insert($table, ['id' => 1, 'name' => 'old']);"""
    url = set_up(site, "wp_rebuilt", Case(NAMES, rebuild))
    store(url)
    assert write(site) == b"0"
    assert fetch(f"{url}&late").body == b"old"


# Each is answered with something that is not stored.
ACTING_GETS = {
    "redirects": "wp_redirect('/');",
    "moves": "wp_redirect('/', 301);",
    "forbids": "nocache_headers();",
}


@pytest.mark.parametrize("kind", ACTING_GETS)
def test_a_get_that_is_no_page_purges_what_it_writes_in_a_shutdown_function(
    site: WordPress, kind: str
) -> None:
    confirm = f"register_shutdown_function(function () use ($wpdb, $table) {{ {RENAME} }});"
    page = f"{NAMES} if (isset($_GET['confirm'])) {{ {ACTING_GETS[kind]} {confirm} }}"
    url = set_up(site, f"wp_confirm_{kind}", Case(page))
    store(url)
    fetch(f"{url}&confirm")
    assert fetch(url).body == b"new"


@pytest.mark.parametrize("kind", ACTING_GETS)
def test_a_get_that_is_no_page_purges_what_was_rendered_while_a_row_was_away(
    site: WordPress, kind: str
) -> None:
    rebuild = f"""$wpdb->delete($table, ['id' => 1]);
        echo strlen(file_get_contents("{site.url}/?case=$table&late"));
        $wpdb->insert($table, ['id' => 1, 'name' => 'old']);"""
    page = f"if (isset($_GET['import'])) {{ {ACTING_GETS[kind]} {rebuild} exit; }} {NAMES}"
    url = set_up(site, f"wp_import_{kind}", Case(page))
    store(url)
    assert fetch(f"{url}&import").body == b"0"
    assert fetch(f"{url}&late").body == b"old"


@pytest.mark.parametrize(
    ("table", "at_the_end"),
    [
        ("wp_commit_hook", "add_action('shutdown', $commit)"),
        ("wp_commit_last", "register_shutdown_function($commit)"),
        ("wp_commit_exit", "add_action('shutdown', function () use ($commit) { $commit(); exit; })"),
    ],
)
def test_a_transaction_that_commits_at_shutdown_is_purged_after_that(
    site: WordPress, table: str, at_the_end: str
) -> None:
    steps = f"""$wpdb->query('START TRANSACTION'); {RENAME}
        $commit = function () use ($wpdb, $table) {{
            echo file_get_contents("{site.url}/?case=$table");
            $wpdb->query('COMMIT');
        }};
        {at_the_end};"""
    url = set_up(site, table, Case(NAMES, steps))
    store(url)
    assert write(site) == b"old"
    assert fetch(url).body == b"new"


def test_a_transaction_that_commits_in_a_shutdown_hook_gets_no_select_of_the_plugins(site: WordPress) -> None:
    steps = f"""$wpdb->query('START TRANSACTION'); {RENAME}
        $echo = function ($sql) {{ echo strtok($sql, ' '), ' '; return $sql; }};
        add_filter('query', $echo);
        add_action('shutdown', function () use ($wpdb, $echo) {{
            $wpdb->query('COMMIT');
            remove_filter('query', $echo);
        }});"""
    url = set_up(site, "wp_commit_alone", Case(NAMES, steps))
    store(url)
    assert write(site).split() == [b"COMMIT"]
    assert fetch(url).body == b"new"


def test_late_counts_by_a_404_or_a_logged_in_view_purge_nothing(site: WordPress) -> None:
    url = set_up(site, "wp_views", Case(""))
    site.add_plugin("""add_action('wp_head', function () {
        global $wpdb;
        echo $wpdb->get_row('SELECT * FROM wp_views WHERE id = 1')->name;
        register_shutdown_function(fn() => $wpdb->query('UPDATE wp_views SET clicks = clicks + 1'));
    });
    isset($_GET['member']) && add_filter('determine_current_user', fn() => 1, PHP_INT_MAX);""")
    store(url)
    assert [fetch(f"{site.url}/?p=987654").outcome for _ in range(5)][-1] == "404 HIT"
    assert b"wpadminbar" in fetch(f"{url}&member").body
    assert fetch(url).outcome == "200 HIT"


def test_a_page_that_counts_its_renders_shows_the_other_counts_of_its_row(site: WordPress) -> None:
    page = """echo $wpdb->get_row("SELECT * FROM $table WHERE id = 1")->downloads;
        $count = isset($_GET['download']) ? 'downloads' : 'clicks';
        $wpdb->query("UPDATE $table SET $count = $count + 1 WHERE id = 1");"""
    url = set_up(site, "wp_counts", Case(page))
    store(url)
    fetch(f"{url}&download")
    assert fetch(url).body == b"1"


def test_a_field_that_a_render_rewrites_once_for_each_post_is_followed(site: WordPress) -> None:
    page = """echo $price = trim(get_post_meta($_GET['id'], 'cost', true));
        update_post_meta($_GET['id'], 'cost', $price);"""
    before = "update_post_meta(1, 'cost', 'old '); update_post_meta(2, 'cost', 'old ');"
    url = set_up(site, "wp_lazy", Case(page, "update_post_meta(2, 'cost', 'new');", before))
    fetch(f"{url}&id=1")
    store(f"{url}&id=2")
    write(site)
    assert fetch(f"{url}&id=2").body == b"new"


def test_a_transient_that_was_made_from_an_earlier_read_is_purged_when_deleted(site: WordPress) -> None:
    page = """$name = isset($_GET['first']) ? $wpdb->get_var("SELECT name FROM $table") : 'new';
        if (!($box = get_transient('box'))) {
            set_transient('box', $box = get_option('date_format') ? $name : '', 600);
        }
        echo $box;"""
    url = set_up(site, "wp_kept", Case(page, f"{RENAME} delete_transient('box');"))
    store(f"{url}&first", url)
    assert fetch(url).body == b"old"
    write(site)
    assert fetch(url).body == b"new"


def test_the_sources_of_a_transient_go_when_sql_deletes_it(site: WordPress) -> None:
    delete = """$wpdb->query("DELETE FROM $wpdb->options WHERE option_name LIKE '_transient_found%'");"""
    page = "get_transient('found') || set_transient('found', get_option('date_format'));"
    store(set_up(site, "wp_search", Case(page, delete)))
    count = "SELECT COUNT(*) FROM wp_options WHERE option_name LIKE '_transient_selvedge%'"
    before = int(site.php("return $wpdb->get_var($count);", count=count))
    write(site)
    assert int(site.php("return $wpdb->get_var($count);", count=count)) == before - 1


# For a crawler, WooCommerce applies only the second.
@pytest.mark.parametrize("hook", ["woocommerce_geolocate_ip", "woocommerce_customer_default_location"])
@pytest.mark.parametrize(("setting", "is_stored"), [("geolocation", False), ("geolocation_ajax", True)])
def test_a_price_by_the_visitors_address_is_not_stored(
    site: WordPress, setting: str, is_stored: bool, hook: str
) -> None:
    site.php("update_option('woocommerce_default_customer_address', $setting);", setting=setting)
    add_page(site, f"echo apply_filters('{hook}', 'DE');")
    outcomes = [fetch(f"{site.url}/?{setting}&{hook}").outcome for _ in range(4)]
    assert ("200 HIT" in outcomes) == is_stored


def test_recent_purges_tell_which_tags_another_request_has_purged_since_a_mark(site: WordPress) -> None:
    random = Random(1)

    def some_tags() -> list[str]:
        return [random.choice(["a", "ab", "12", "a@b"]) + str(random.randrange(6)) for _ in range(3)]

    def mark(tick: int) -> str:
        return f"{1_800_000_000 + tick / 8:.4f}/{random.choice(['e', 'f', '1f'])}"

    cases, expected = [], []
    for _ in range(200):
        # They are out of order, as purges that overlap may be.
        purges = [(mark(tick), some_tags()) for tick in random.sample(range(20), random.randrange(8))]
        made, wanted = mark(random.randrange(20)), some_tags()
        time, request = made.split("/")
        others = [tags for other, tags in purges if other >= time and not other.endswith(f"/{request}")]
        expected.append(any(set(tags) & set(wanted) for tags in others))
        cases.append(["".join(f" @{other} {' '.join(tags)}" for other, tags in purges), wanted, made])
    ask = r"fn($case) => (new Selvedge\RecentPurges($case[0]))->mayInclude($case[1], $case[2])"
    assert site.php(f"return array_map({ask}, $cases);", cases=cases) == expected
    assert 40 < sum(expected) < 160
