<?php

// A shop that reads and writes as WooCommerce does: own tables, SQL on WordPress's, and versioned transients.

declare(strict_types=1);

namespace Store;

function version(bool $renew = false): string
{
    $version = get_transient('item-transient-version');
    if ($version === false || $renew) {
        $version = (string) max(time(), (int) $version + 1);
        set_transient('item-transient-version', $version);
    }
    return $version;
}

function tax(): float
{
    global $wpdb;
    $prefix = wp_cache_get('tax_cache_prefix', 'taxes');
    if ($prefix === false) {
        $prefix = microtime();
        wp_cache_set('tax_cache_prefix', $prefix, 'taxes');
    }
    $rate = wp_cache_get("$prefix rate", 'taxes');
    if ($rate === false) {
        $rate = $wpdb->get_var("SELECT SUM(r.rate) FROM wp_store_tax_rates AS r WHERE r.country IN ('DE', '')");
        wp_cache_set("$prefix rate", $rate, 'taxes');
    }
    return (float) $rate;
}

/** The lowest price of its variations, which a page does not load once this is kept. */
function lowest(int $item): ?string
{
    $kept = get_transient("store_prices_$item");
    if (($kept['version'] ?? null) !== version()) {
        $variations = get_posts(['post_type' => 'variation', 'post_parent' => $item, 'fields' => 'ids']);
        $prices = array_map(static fn(int $id): string => get_post_meta($id, '_price', true), $variations);
        $kept = ['version' => version(), 'prices' => $prices];
        set_transient("store_prices_$item", $kept, MONTH_IN_SECONDS);
    }
    return $kept['prices'] ? min($kept['prices']) : null;
}

function card(int $item): string
{
    $fields = array_map('current', get_post_meta($item));
    $price = (lowest($item) ?? $fields['_price']) * (1 + tax() / 100);
    $currency = get_option('store_currency');
    return sprintf('%s: %.2f %s, %d left. ', get_the_title($item), $price, $currency, $fields['_stock']);
}

/** @param int[] $items */
function cards(array $items): string
{
    return implode('', array_map('Store\card', array_map('intval', $items)));
}

function schedule(string $hook): void
{
    global $wpdb;
    $wpdb->query($wpdb->prepare("INSERT INTO wp_store_jobs (hook, status) SELECT %s, 'pending' FROM DUAL", $hook));
}

/** @param array<string, int> $fields */
function save(int $item, array $fields = []): void
{
    global $wpdb;
    $wpdb->update($wpdb->posts, ['post_modified' => current_time('mysql')], ['ID' => $item]);
    clean_post_cache($item);
    foreach ($fields as $key => $value) {
        update_post_meta($item, $key, $value);
    }
    $row = ['item_id' => $item];
    foreach (['price', 'on_sale', 'stock'] as $column) {
        $row[$column] = (int) get_post_meta($item, "_$column", true);
    }
    $wpdb->replace('wp_store_lookup', $row);
    delete_transient('store_on_sale');
    version(true);
    schedule('forget_count');
}

function order(int $item): void
{
    global $wpdb;
    $order = wp_insert_post(['post_type' => 'order', 'post_status' => 'draft', 'post_title' => 'Order']);
    $wpdb->insert('wp_store_orders', ['id' => $order, 'item_id' => $item]);
    wp_insert_comment(['comment_post_ID' => $order, 'comment_content' => 'Paid.', 'comment_type' => 'order_note']);
    $sql = "UPDATE $wpdb->postmeta SET meta_value = meta_value - 1 WHERE post_id = %d AND meta_key = '_stock'";
    $wpdb->query($wpdb->prepare($sql, $item));
    wp_cache_delete($item, 'post_meta');
    save($item);
}

function run_jobs(): void
{
    global $wpdb;
    $wpdb->query("UPDATE wp_store_jobs SET status = 'done' WHERE hook = 'forget_count' ORDER BY id LIMIT 100");
    $wpdb->insert('wp_actionscheduler_logs', ['message' => 'A job has started.']);
    delete_transient('store_count');
}

add_action('init', static function (): void {
    register_post_type('item', ['public' => true]);
    register_post_type('variation');
    register_post_type('order');
});

add_action('rest_api_init', static fn() => register_rest_route('store', '/currency', [
    'methods' => 'POST',
    'callback' => static fn($request): bool => update_option('store_currency', $request['value']),
    'permission_callback' => static fn(): bool => current_user_can('manage_options'),
]));

add_action('wp_loaded', static function (): void {
    global $wpdb;
    if (isset($_POST['add-to-cart'])) {
        $sql = 'INSERT INTO wp_store_sessions (name, cart) VALUES (%s, %s) ON DUPLICATE KEY UPDATE cart = VALUES(cart)';
        $wpdb->query($wpdb->prepare($sql, 'visitor', $_POST['add-to-cart']));
        exit;
    } elseif (isset($_POST['order'])) {
        order((int) $_POST['order']);
        exit;
    }
});

// Every page looks into the tables that all jobs share.
add_action('wp_head', static function (): void {
    global $wpdb;
    $wpdb->get_var('SELECT COUNT(*) FROM wp_actionscheduler_logs');
    echo $wpdb->get_var("SELECT id FROM wp_store_jobs WHERE hook = 'import' AND status = 'pending'") ? 'Importing' : '';
});

add_filter('the_content', static fn(string $text): string => is_singular('item') ? card(get_the_ID()) : $text);

add_shortcode('on_sale', static function (): string {
    global $wpdb;
    $items = get_transient('store_on_sale');
    if ($items === false) {
        $items = $wpdb->get_col(
            "SELECT p.ID FROM $wpdb->posts AS p INNER JOIN wp_store_lookup AS l ON p.ID = l.item_id
            WHERE p.post_type IN ('item', 'variation') AND p.post_status = 'publish' AND l.on_sale = 1
            AND p.post_parent NOT IN (SELECT ID FROM $wpdb->posts WHERE post_type = 'item' AND post_status != 'publish')
            ORDER BY p.ID"
        );
        set_transient('store_on_sale', $items, MONTH_IN_SECONDS);
    }
    return cards($items);
});

// Its transient is never deleted. Only the version makes it stale.
add_shortcode('newest', static function (): string {
    $kept = get_transient('store_newest');
    if (($kept['version'] ?? null) !== version()) {
        $items = get_posts(['post_type' => 'item', 'numberposts' => 1, 'fields' => 'ids']);
        $kept = ['version' => version(), 'items' => $items];
        set_transient('store_newest', $kept, MONTH_IN_SECONDS);
    }
    return cards($kept['items']);
});

// Its version is renewed only by an import, so WordPress itself goes on showing an old figure after an order.
add_shortcode('stock', static function (): string {
    $version = get_transient('import-version');
    $kept = get_transient('store_stock');
    if (!$kept || $kept['version'] !== $version) {
        $stock = $GLOBALS['wpdb']->get_var('SELECT SUM(stock) FROM wp_store_lookup');
        $kept = ['version' => $version, 'stock' => $stock];
        set_transient('store_stock', $kept, MONTH_IN_SECONDS);
    }
    return "{$kept['stock']} in stock";
});

// Its transient is deleted only by a job, after the save.
add_shortcode('item_count', static function (): string {
    $count = get_transient('store_count');
    if ($count === false) {
        $count = count(get_posts(['post_type' => 'item', 'numberposts' => -1, 'fields' => 'ids']));
        set_transient('store_count', $count, MONTH_IN_SECONDS);
    }
    return "$count items";
});

add_shortcode('cheapest', static function (): string {
    $byPrice = static fn(array $clauses): array => [
        'join' => "{$clauses['join']} LEFT JOIN wp_store_lookup l ON wp_posts.ID = l.item_id",
        'orderby' => 'l.price ASC',
    ] + $clauses;
    add_filter('posts_clauses', $byPrice);
    $query = new \WP_Query(['post_type' => 'item', 'posts_per_page' => 1, 'fields' => 'ids']);
    remove_filter('posts_clauses', $byPrice);
    return cards($query->posts);
});

add_shortcode('exchange_rate', static fn(): string => (string) get_transient('store_exchange_rate'));
