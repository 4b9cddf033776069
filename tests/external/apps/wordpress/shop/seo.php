<?php

// Titles as Yoast keeps them: a row for each page in one table, and one large option that every request reads.

declare(strict_types=1);

namespace Seo;

$GLOBALS['seo_settings'] = get_option('seo_settings');

/** @param array<string, int|string> $where */
function row(array $where): ?object
{
    global $wpdb;
    $equals = array_map(static fn(string $column): string => "`$column` = %s", array_keys($where));
    $sql = 'SELECT * FROM `wp_seo_index` WHERE ' . implode(' AND ', $equals) . ' LIMIT 1';
    return $wpdb->get_row($wpdb->prepare($sql, array_values($where)));
}

/** It writes every column again, and the time. */
function save(?object $row, array $columns): void
{
    global $wpdb;
    $columns += ['updated_at' => (new \DateTime())->format('Y-m-d H:i:s.u')] + (array) $row;
    $row ? $wpdb->update('wp_seo_index', $columns, ['id' => $row->id]) : $wpdb->insert('wp_seo_index', $columns);
}

function describe(int $post, string $description): void
{
    $where = ['object_id' => $post, 'object_type' => 'post'];
    save(row($where), ['description' => $description] + $where);
}

add_action('wp_insert_post', static function (): void {
    $where = ['object_type' => 'home'];
    save(row($where), $where);
});

add_action('wp_head', static function (): void {
    $own = row(['object_id' => get_queried_object_id(), 'object_type' => 'post']);
    $home = row(['object_type' => 'home']);
    $twitter = get_user_meta(1, 'twitter', true);
    echo $GLOBALS['seo_settings']['separator'] ?? '', $own->description ?? '', $home->description ?? '', $twitter;
});

// What an admin page leaves behind at each visit.
add_action('admin_init', static function (): void {
    update_user_meta(get_current_user_id(), 'seo_notifications', microtime());
    update_option('seo_last_screen', uniqid());
    $settings = get_option('seo_settings', []);
    $settings['checked_at'][uniqid()] = time();
    update_option('seo_settings', $settings);
    set_transient('seo_unindexed', microtime(), DAY_IN_SECONDS);
});
