<?php

// Languages as Polylang has them: a taxonomy joined to queries, a cookie, and a front page that redirects.

declare(strict_types=1);

namespace Languages;

function is_cache_active(): bool
{
    return (bool) apply_filters('pll_is_cache_active', false);
}

/** @return array<string, string> The name of each, by its code. */
function all(): array
{
    $names = get_transient('languages_list');
    if ($names === false) {
        $names = array_column(get_terms(['taxonomy' => 'language', 'hide_empty' => false]), 'name', 'slug');
        set_transient('languages_list', $names);
    }
    return $names;
}

add_action('init', static fn() => register_taxonomy('language', 'post', ['public' => false]));
add_action('saved_language', static fn() => delete_transient('languages_list'));
add_action('wp_footer', static fn() => print(implode(' ', all())));

add_action('wp', static function (): void {
    if (!is_cache_active()) {
        setcookie('pll_language', 'en', 0, '/');
    } elseif (is_front_page()) {
        define('DONOTCACHEPAGE', true);
    }
    $wanted = $_COOKIE['pll_language'] ?? substr($_SERVER['HTTP_ACCEPT_LANGUAGE'] ?? '', 0, 2);
    if (is_front_page() && $wanted === 'de' && !wp_get_referer()) {
        header('Vary: Accept-Language');
        wp_safe_redirect(home_url('/de/'));
        exit;
    }
});

add_shortcode('in_german', static function (): string {
    global $wpdb;
    return implode(', ', $wpdb->get_col(
        "SELECT post_title FROM $wpdb->posts INNER JOIN $wpdb->term_relationships AS tr ON tr.object_id = ID
        WHERE post_type = 'post' AND post_status = 'publish'
        AND tr.term_taxonomy_id IN (" . get_term_by('slug', 'de', 'language')->term_taxonomy_id . ') ORDER BY ID'
    ));
});
