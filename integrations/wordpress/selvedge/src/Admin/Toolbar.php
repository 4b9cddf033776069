<?php

declare(strict_types=1);

namespace Selvedge\Admin;

use Selvedge\Outbox;
use Selvedge\Tags;
use WP_Admin_Bar;

/**
 * "Purge this page" and "Purge the site".
 */
final class Toolbar
{
    private const PAGE_CAPABILITY = 'edit_others_posts';
    private const SITE_CAPABILITY = 'manage_options';

    public static function register(): void
    {
        add_action('admin_bar_menu', [self::class, 'addMenu'], 100);
        add_action('admin_post_selvedge_purge_page', [self::class, 'purgePage']);
        add_action('admin_post_selvedge_purge_site', [self::class, 'purgeSite']);
    }

    public static function addMenu(WP_Admin_Bar $bar): void
    {
        $items = [];
        if (!is_admin() && current_user_can(self::PAGE_CAPABILITY)) {
            $page = ['path' => rawurlencode(wp_unslash($_SERVER['REQUEST_URI'] ?? '/'))];
            $items['selvedge_purge_page'] = [__('Purge this page', 'selvedge'), $page];
        }
        if (current_user_can(self::SITE_CAPABILITY)) {
            $items['selvedge_purge_site'] = [__('Purge the site', 'selvedge'), []];
        }
        if (!$items) {
            return;
        }
        // Outside wp-admin there is no other place for a notice.
        $result = is_admin() ? null : Notices::takeResult();
        $bar->add_node(['id' => 'selvedge', 'title' => esc_html($result[1] ?? 'Selvedge')]);
        foreach ($items as $action => [$title, $query]) {
            $url = wp_nonce_url(add_query_arg(['action' => $action] + $query, admin_url('admin-post.php')), $action);
            $bar->add_node(['id' => $action, 'parent' => 'selvedge', 'title' => esc_html($title), 'href' => $url]);
        }
    }

    public static function purgePage(): void
    {
        self::authorise('selvedge_purge_page', self::PAGE_CAPABILITY);
        $typed = is_string($_REQUEST['path'] ?? null) ? trim(wp_unslash($_REQUEST['path'])) : '';
        // The edge would refuse a final star as a mistaken prefix.
        $target = str_replace('*', '%2A', (string) preg_replace('~^https?://[^/?]*|#.*~is', '', $typed));
        [$path, $query] = explode('?', $target, 2) + ['', ''];
        $path = trim($path, '/');
        $query = $query === '' ? '' : "?$query";
        // People seldom know whether their URLs end in a slash.
        $urls = $path === '' ? ["/$query"] : ["/$path$query", "/$path/$query"];
        self::finish(Outbox::send(['urls' => $urls]), __('Selvedge purged the page.', 'selvedge'));
    }

    public static function purgeSite(): void
    {
        self::authorise('selvedge_purge_site', self::SITE_CAPABILITY);
        // The administrator of one site of a network may not empty the others.
        $tags = current_user_can(SettingsPage::capability()) && (!is_multisite() || isset($_REQUEST['network']))
            ? [Tags::ALL] : [Tags::blog(get_current_blog_id()), Tags::UNKNOWN];
        self::finish(Outbox::send(['tags' => $tags]), __('Selvedge purged the site.', 'selvedge'));
    }

    public static function authorise(string $action, string $capability): void
    {
        if (!current_user_can($capability)) {
            wp_die(esc_html__('Sorry, you are not allowed to do that.', 'selvedge'), '', 403);
        }
        check_admin_referer($action);
    }

    /** @param string[] $errors */
    public static function finish(array $errors, string $success): void
    {
        Notices::setResult($errors, $success);
        wp_safe_redirect(wp_get_referer() ?: admin_url());
        exit;
    }
}
