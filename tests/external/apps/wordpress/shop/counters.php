<?php

// Counts of visits, in each of the places where plugins keep them.

declare(strict_types=1);

namespace Counters;

function raise(int $post, string $key): void
{
    update_post_meta($post, $key, (int) get_post_meta($post, $key, true) + 1);
}

// Each render of the page "counted" counts itself.
add_action('init', static function (): void {
    if ($_SERVER['REQUEST_URI'] === '/counted/') {
        update_option('renders', (int) get_option('renders') + 1);
    }
});
add_shortcode('counted', static function (): string {
    global $wpdb;
    raise(get_the_ID(), 'renders');
    set_transient('renders', (int) get_transient('renders') + 1, DAY_IN_SECONDS);
    $total = $wpdb->get_var($wpdb->prepare('SELECT total FROM wp_store_visits WHERE post_id = %d', get_the_ID()));
    $wpdb->replace('wp_store_visits', ['post_id' => get_the_ID(), 'total' => $total + 1]);
    return '';
});

// A script in the page sends these.
add_action('wp_loaded', static function (): void {
    if (isset($_POST['count'])) {
        raise((int) $_POST['post'], $_POST['count']);
        exit;
    }
});
add_shortcode('count', static fn(array $given): string => get_post_meta((int) $given['of'], $given['key'], true));
