<?php

declare(strict_types=1);

namespace Selvedge\Write;

/**
 * What is known of options, fields and tables, whether or not a page has been seen to read them.
 */
final class Relevance
{
    private const OPTIONS = [
        'blogname', 'blogdescription', 'blog_charset', 'blog_public', 'home', 'siteurl', 'WPLANG', 'html_type',
        'site_icon', 'site_logo', 'template', 'stylesheet', 'active_plugins', 'sidebars_widgets',
        'permalink_structure', 'category_base', 'tag_base', 'show_on_front', 'page_on_front', 'page_for_posts',
        'wp_page_for_privacy_policy', 'wp_attachment_pages_enabled', 'posts_per_page', 'posts_per_rss',
        'rss_use_excerpt', 'date_format', 'time_format', 'timezone_string', 'gmt_offset', 'start_of_week',
        'use_smilies', 'users_can_register', 'upload_path', 'upload_url_path', 'require_name_email',
        'comment_registration', 'close_comments_for_old_posts', 'close_comments_days_old', 'comment_order',
        'thread_comments', 'thread_comments_depth', 'page_comments', 'comments_per_page', 'default_comments_page',
        'show_comments_cookies_opt_in', 'show_avatars', 'avatar_rating', 'avatar_default',
    ];

    private const OPTION_PREFIXES = '/^(widget_|theme_mods_)/';
    /** Pages read these, but they change none, or purge by other tags. */
    private const NEVER_OPTIONS = '/^(_transient_|_site_transient_|(cron|rewrite_rules|can_compress_scripts)$)/';
    private const EDITORS_POST_META = '/^_(edit_lock|edit_last|encloseme|pingme|wp_trash_meta_\w+)$/';
    private const PERSONAL_USER_META = '/session_tokens|user-settings|persisted_preferences|dashboard_|_per_page$'
        . '|^(closedpostboxes|metaboxhidden|meta-box-order|screen_layout|manage.+columnshidden|nav_menu_recently)'
        . '|media_library_mode$|^show_welcome_panel$|last_(login|active|update)$'
        . '|^(_application_passwords|dismissed_|community-events)/';

    public static function mayMatter(string $option): bool
    {
        $isTermTree = str_ends_with($option, '_children') && taxonomy_exists(substr($option, 0, -strlen('_children')));
        return !$isTermTree && $option !== 'sticky_posts' && !preg_match(self::NEVER_OPTIONS, $option);
    }

    /** Whether it is none of those that always purge the site. */
    public static function isPluginsOption(string $name): bool
    {
        return !in_array($name, self::OPTIONS, true) && !preg_match(self::OPTION_PREFIXES, $name);
    }

    /**
     * Whether it is registered as a setting, or is a field of the admin form that is being saved. A page may take it
     * from the list of all options, which shows no name.
     */
    public static function isSetting(string $name): bool
    {
        return isset($GLOBALS['wp_registered_settings'][$name]) || (is_admin() && isset($_POST[$name]));
    }

    public static function isNetworkSetting(string $name): bool
    {
        return in_array($name, ['site_name', 'WPLANG', \Selvedge\Settings::OPTION], true);
    }

    public static function field(string $type, string $key): bool
    {
        $isEditors = ($type === 'post' && preg_match(self::EDITORS_POST_META, $key))
            || ($type === 'user' && preg_match(self::PERSONAL_USER_META, $key));
        return (bool) apply_filters('selvedge_meta_purges', !$isEditors, $key);
    }

    /** Action Scheduler is to many plugins what the option `cron` is to WordPress. They ask it on every page. */
    public static function table(string $name): bool
    {
        return (bool) apply_filters('selvedge_table_purges', !str_contains($name, 'actionscheduler_'), $name);
    }

    /** @param array<string, string|null> $row One of a table that pages read by SQL. */
    public static function row(string $table, array $row): bool
    {
        $name = (string) CoreRows::name($table);
        if ($name === 'options') {
            return self::mayMatter((string) $row['option_name']);
        }
        return !preg_match('/^(\w+)meta$/', $name, $type) || self::field($type[1], (string) $row['meta_key']);
    }
}
