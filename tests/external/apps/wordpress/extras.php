<?php

// What themes and plugins add to a real site.

declare(strict_types=1);

add_action('init', static function (): void {
    register_post_type('product', ['public' => true, 'show_in_rest' => true]);
    register_post_meta('post', 'rating', ['single' => true, 'type' => 'integer', 'show_in_rest' => true]);
});

// It loads a post with no query and no hook.
add_shortcode('quote', static fn(array $given): string => get_post((int) $given['id'])->post_content ?? '');

add_shortcode('best', static function (): string {
    $ids = get_posts(['meta_key' => 'rating', 'meta_value' => 4, 'fields' => 'ids', 'numberposts' => -1]);
    return implode(', ', array_map('get_the_title', $ids));
});

add_shortcode('figures', static function (): string {
    global $wpdb;
    return (string) $wpdb->get_var("SELECT SUM(LENGTH(post_content)) FROM $wpdb->posts WHERE post_status = 'publish'");
});

// Each shows how many posts a term has, and gets the term in another way.
add_shortcode('counts', static fn(array $given): string => (string) [
    'id' => static fn(): int => get_term(2)->count,
    'slug' => static fn(): int => get_term_by('slug', 'uncategorized', 'category')->count,
    'post' => static fn(): int => get_the_category(get_posts(['order' => 'ASC'])[0]->ID)[0]->count,
][$given['by']]());

add_shortcode('shop', static function (): string {
    $inStock = get_posts(['post_type' => 'product', 'meta_key' => '_stock_status', 'meta_value' => 'instock']);
    return implode(', ', array_map(static fn($product): string => "$product->post_title $product->_price", $inStock));
});

add_shortcode('basket', static function (): string {
    defined('DONOTCACHEPAGE') || define('DONOTCACHEPAGE', true);
    return 'In the basket: ' . esc_html($_COOKIE['woocommerce_cart_hash'] ?? 'nothing');
});

// The tests post comments faster than a person may.
add_filter('wp_is_comment_flood', '__return_false', PHP_INT_MAX);
