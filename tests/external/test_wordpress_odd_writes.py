"""Less usual ways in which plugins read and write. Each write works, and the page follows it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from harness import Programs, fetch
from wordpress import FORM, WordPress

COLUMNS = "name varchar(50), visit_date varchar(9), clicks int DEFAULT 0, code char(2) CHARACTER SET ascii"
NAMES = 'echo implode($wpdb->get_col("SELECT name FROM $table"));'
RENAME = "$wpdb->update($table, ['name' => 'new'], ['id' => 1]);"


@dataclass
class Case:
    """Each has a table of its own, `$table`, whose first row is named "old"."""

    page: str
    write: str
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


@pytest.mark.parametrize("name", CASES)
def test_the_page_is_stored_and_then_purged_alone(site: WordPress, name: str) -> None:
    case, table = CASES[name], f"wp_case{list(CASES).index(name)}"
    create = f"CREATE TABLE {table} (id int AUTO_INCREMENT PRIMARY KEY, {COLUMNS}) CHARACTER SET utf8mb4"
    site.php(f"$wpdb->query('{create}'); $wpdb->insert('{table}', ['name' => 'old']); {case.before}")
    add_page(site, f"if (isset($_GET['case'])) {{ {case.page} }}", case.write, table)
    url, other = f"{site.url}/?case={table}", f"{site.url}/?other"
    for page in (other, url, other):
        assert [fetch(page).outcome for _ in range(5)][-1] == "200 HIT", page
    assert b"new" not in fetch(url).body
    assert fetch(f"{site.url}/", FORM, "POST", b"write=1").body == case.write_prints
    assert b"new" in fetch(url).body
    assert fetch(other).outcome == "200 HIT"


@pytest.mark.parametrize(("setting", "is_stored"), [("geolocation", False), ("geolocation_ajax", True)])
def test_a_price_by_the_visitors_address_is_not_stored(
    site: WordPress, setting: str, is_stored: bool
) -> None:
    site.php("update_option('woocommerce_default_customer_address', $setting);", setting=setting)
    add_page(site, "echo apply_filters('woocommerce_geolocate_ip', 'DE');")
    outcomes = [fetch(f"{site.url}/?{setting}").outcome for _ in range(4)]
    assert ("200 HIT" in outcomes) == is_stored
