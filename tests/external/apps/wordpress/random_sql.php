<?php

// Makes seeded random writes to a plugin's tables, and compares what each purges with the SELECTs that it changes.

declare(strict_types=1);

use Selvedge\Read\Page;
use Selvedge\Read\Tables;
use Selvedge\Read\Tagging;
use Selvedge\Registry;

require __DIR__ . '/load.php';

const READS = [
    'SELECT * FROM wp_a WHERE id = #',
    'SELECT n FROM `wp_a` WHERE `kind` = $ AND `n` IN (#, #)',
    "select name from wp_a x where (x.kind = $ or x.kind = $) and x.n > # order by x.id",
    'SELECT id FROM wp_a WHERE kind = $ OR n = # ORDER BY id',
    'SELECT id FROM wp_a WHERE NOT kind = $ AND n + 1 = # ORDER BY id',
    'SELECT id FROM wp_a WHERE NOT (kind = $ AND n = #) ORDER BY id',
    'SELECT id FROM wp_a WHERE id BETWEEN # AND 9 AND n = "#" ORDER BY id',
    "SELECT COUNT(*) FROM wp_a WHERE kind <> 'x AND n = 1' /* AND n = 2 */",
    'SELECT CASE WHEN n = # THEN 1 END FROM wp_a WHERE CASE WHEN id > 1 AND n = 2 AND id > 0 THEN 0 ELSE 1 END',
    'SELECT a.name, b.v FROM wp_a AS a LEFT JOIN wp_b b ON b.a_id = a.id AND b.k = # WHERE a.kind = $ ORDER BY 1, 2',
    'SELECT a.id FROM wp_a a LEFT JOIN wp_b b ON b.a_id = a.id AND a.n = # WHERE b.v IS NULL OR b.v = # ORDER BY 1',
    'SELECT b.v FROM wp_a a RIGHT JOIN wp_b b ON b.a_id = a.id AND b.k = # ORDER BY 1',
    'SELECT v FROM wp_a, wp_b WHERE a_id = id AND k = # AND kind = $ ORDER BY 1',
    'SELECT v FROM (wp_a JOIN wp_b ON a_id = id) WHERE k = # ORDER BY 1',
    'SELECT v FROM wp_b WHERE k = # AND a_id IN (SELECT id FROM wp_a WHERE kind = $) ORDER BY 1',
    'SELECT (SELECT MAX(v) FROM wp_b WHERE k = #), n FROM wp_a WHERE id = #',
    'SELECT d.n FROM (SELECT n FROM wp_a WHERE kind = $) d JOIN wp_b ON k = d.n ORDER BY 1',
    'SELECT n FROM wp_a WHERE id = # UNION SELECT v FROM wp_b WHERE k = # ORDER BY 1',
    '(SELECT n FROM wp_a WHERE id = #) UNION ALL (SELECT n FROM wp_a WHERE kind = $) ORDER BY 1',
    'WITH c AS (SELECT n FROM wp_a WHERE kind = $) SELECT * FROM c ORDER BY 1',
    'SELECT line FROM wp_c WHERE line = #',
];
const WRITES = [
    'INSERT IGNORE INTO wp_a (name, kind, n) VALUES (~, $, #)',
    'INSERT IGNORE INTO wp_a (name, kind) VALUES (~, $), (~, $)',
    'INSERT IGNORE INTO `wp_a` (`id`, `name`, `n`) VALUES (#, ~, #)',
    'INSERT IGNORE INTO wp_a (name, kind, n) SELECT ~, $, # FROM DUAL',
    'INSERT IGNORE INTO wp_a SET name = ~, kind = $',
    'INSERT INTO wp_a (name, n) VALUES (~, #) ON DUPLICATE KEY UPDATE n = VALUES(n)',
    'REPLACE INTO wp_a (name, kind, n) VALUES (~, $, #)',
    'REPLACE INTO wp_b (a_id, k, v) VALUES (#, #, #), (#, #, 1 + #)',
    'UPDATE wp_a SET n = # WHERE id = #',
    'UPDATE wp_a SET n = (n + 1) % 4, kind = $ WHERE kind = $ ORDER BY id DESC LIMIT 1',
    'UPDATE IGNORE wp_a SET id = # WHERE name = ~',
    'UPDATE wp_a SET n = (SELECT COUNT(*) FROM wp_b WHERE k = #) WHERE name = ~',
    'UPDATE wp_a a JOIN wp_b b ON b.a_id = a.id SET b.v = # WHERE a.n = #',
    'update wp_b set v = # where k = #',
    'DELETE FROM wp_a WHERE name = ~',
    'DELETE FROM wp_b WHERE a_id = # AND k = #',
    'DELETE b FROM wp_b b JOIN wp_a a ON b.a_id = a.id WHERE a.n = #',
    'INSERT INTO wp_c VALUES (#)',
    'TRUNCATE TABLE wp_c',
];

/** Puts a number for each #, a name for each ~, and for each $ a kind in one of the spellings that MySQL equates. */
$fill = static fn(string $sql): string => preg_replace_callback('/[#~$]/', static fn(array $mark): string => [
    '#' => (string) mt_rand(1, 4),
    '~' => "'it\\'s " . mt_rand(1, 6) . "'",
    '$' => "'" . ['tea', 'TEA ', 'téa', 'mug', 'cap'][mt_rand(0, 4)] . "'",
][$mark[0]], $sql);

mt_srand((int) $argv[3]);
$wpdb->query('CREATE TABLE wp_a (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(9) UNIQUE, kind VARCHAR(9)
    DEFAULT "tea", n INT DEFAULT 2) COLLATE utf8mb4_unicode_ci');
$wpdb->query('CREATE TABLE wp_b (a_id INT, k INT, v INT, PRIMARY KEY (a_id, k))');
$wpdb->query('CREATE TABLE wp_c (line INT)');

$tags = [];
foreach (array_map($fill, [...READS, ...READS, ...READS]) as $read) {
    $page = new Page();
    (new Tables($page))->read($read);
    $tagging = Tagging::of($page->since(0), Registry::load());
    Registry::load()->add($tagging->lines, 0);
    $tags[$read] = $tagging->tags;
}

$purged = [];
add_filter('pre_http_request', static function ($response, array $request) use (&$purged): array {
    $purged = json_decode($request['body'], true)['tags'];
    return ['response' => ['code' => 200], 'body' => '{"id": 1}'];
}, 10, 2);
$results = static function () use ($tags): array {
    $rows = static fn(string $read): array => $GLOBALS['wpdb']->dbh->query($read)->fetch_all();
    return array_combine(array_keys($tags), array_map($rows, array_keys($tags)));
};

$outcome = ['stale' => [], 'changed' => 0, 'untouched' => 0, 'kept' => 0];
do_action('selvedge_retry');
for ($round = 0; $round < 400; $round++) {
    $before = $results();
    $writes = array_map(static fn(): string => $fill(WRITES[mt_rand(0, count(WRITES) - 1)]), range(1, mt_rand(1, 2)));
    array_map([$wpdb, 'query'], $writes);
    $purged = [];
    // On the command line, this sends what has been written so far.
    do_action('selvedge_retry');
    foreach ($results() as $read => $rows) {
        $isPurged = (bool) array_intersect($tags[$read], $purged);
        $isChanged = $rows !== $before[$read];
        $outcome[$isChanged ? 'changed' : 'untouched']++;
        $outcome['kept'] += (int) !($isChanged || $isPurged);
        if ($isChanged && !$isPurged) {
            $outcome['stale'][] = [$read, ...$writes];
        }
    }
}
echo json_encode($outcome);
