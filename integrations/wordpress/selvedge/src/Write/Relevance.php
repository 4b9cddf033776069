<?php

declare(strict_types=1);

namespace Selvedge\Write;

/**
 * Which options and meta keys can change a page. The others are written so often that purging for them would
 * empty the cache.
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

    /** `options_` is the prefix of Advanced Custom Fields' option pages. */
    private const OPTION_PREFIXES = '/^(widget_|theme_mods_|options_)/';
    private const NEVER_OPTIONS = '/^(_transient_|_site_transient_|cron$|rewrite_rules$)/';
    private const EDITORS_POST_META = '/^_(edit_lock|edit_last|encloseme|pingme|wp_trash_meta_\w+)$/';
    private const PERSONAL_USER_META = '/session_tokens|user-settings|persisted_preferences|dashboard_|_per_page$'
        . '|^(closedpostboxes|metaboxhidden|meta-box-order|screen_layout|manage.+columnshidden|nav_menu_recently)'
        . '|media_library_mode$|^show_welcome_panel$|last_login$'
        . '|^(_application_passwords|dismissed_|community-events|wc_last_active|last_update$|_woocommerce_)/';

    public static function option(string $name): bool
    {
        // An option that is registered as a setting, or is a field of an admin form, may be any plugin's.
        $isSetting = isset($GLOBALS['wp_registered_settings'][$name]) || (is_admin() && isset($_POST[$name]));
        $matters = $isSetting || in_array($name, self::OPTIONS, true) || preg_match(self::OPTION_PREFIXES, $name);
        return !preg_match(self::NEVER_OPTIONS, $name) && apply_filters('selvedge_option_purges', $matters, $name);
    }

    public static function postMeta(string $key): bool
    {
        return (bool) apply_filters('selvedge_meta_purges', !preg_match(self::EDITORS_POST_META, $key), $key);
    }

    public static function userMeta(string $key): bool
    {
        return (bool) apply_filters('selvedge_meta_purges', !preg_match(self::PERSONAL_USER_META, $key), $key);
    }
}
