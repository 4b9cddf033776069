<?php

// Makes the tables and pages of the plugins in shop/, and prints the ids of its posts by slug.

declare(strict_types=1);

require __DIR__ . '/load.php';

$id = 'id INT AUTO_INCREMENT PRIMARY KEY';
$tables = [
    'store_tax_rates' => "$id, country CHAR(2), rate INT",
    'store_lookup' => 'item_id INT PRIMARY KEY, price INT, on_sale INT, stock INT',
    'store_sessions' => "$id, name VARCHAR(20) UNIQUE, cart TEXT",
    'store_orders' => "$id, item_id INT",
    'store_jobs' => "$id, hook VARCHAR(20), status VARCHAR(20)",
    'store_log' => "$id, message TEXT",
    'actionscheduler_logs' => "$id, message TEXT",
    'store_visits' => 'post_id INT PRIMARY KEY, total INT',
    'seo_index' => "$id, object_id INT, object_type VARCHAR(20), description TEXT, updated_at DATETIME(6)",
];
foreach ($tables as $name => $columns) {
    $wpdb->query("CREATE TABLE wp_$name ($columns)");
}
$wpdb->insert('wp_store_tax_rates', ['country' => 'DE', 'rate' => 19]);
update_option('store_currency', 'EUR');
set_transient('import-version', '1700000000');
wp_insert_term('English', 'language', ['slug' => 'en']);
wp_insert_term('Deutsch', 'language', ['slug' => 'de']);

$ids = [];
$add = static function (string $type, string $slug, array $more = []) use (&$ids): int {
    $post = $more + ['post_type' => $type, 'post_title' => $slug, 'post_status' => 'publish'];
    return $ids[$slug] = wp_insert_post($post);
};
foreach (['cup', 'coat', 'hat', 'lamp'] as $day => $slug) {
    $item = $add('item', $slug, ['post_date' => "2024-01-1$day"]);
    Store\save($item, ['_price' => 10 + $day, '_stock' => 50, '_on_sale' => (int) ($slug === 'hat')]);
}
$add('variation', 'large-coat', ['post_parent' => $ids['coat'], 'meta_input' => ['_price' => 30]]);
$add('form', 'enquiry', ['meta_input' => ['_form' => 'Your name']]);
$pages = [
    'sale' => '[on_sale]',
    'newest' => '[newest]',
    'cheapest' => '[cheapest]',
    'total' => '[item_count]',
    'stock' => '[stock]',
    'rates' => '[exchange_rate]',
    'de' => '[in_german]',
    'facts' => '[fields]',
    'write' => "[form id={$ids['enquiry']}]",
    'counted' => '[counted]',
    'talk' => '<!-- wp:latest-comments /-->',
    'views' => "[count of={$ids['cup']} key=post_views_count]",
];
foreach ($pages as $slug => $content) {
    $add('page', $slug, ['post_content' => $content]);
}
$add('page', 'likes', ['post_content' => "[count of={$ids['facts']} key=likes]"]);
$ids['story'] = get_page_by_path('story-7', OBJECT, 'post')->ID;
flush_rewrite_rules();
echo json_encode($ids);
