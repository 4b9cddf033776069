<?php

/**
 * Plugin Name: Selvedge
 * Description: Tags each page with what it was made from, and purges the Selvedge edge when that changes.
 * Version: 0.1.0
 * Requires at least: 6.1
 * Requires PHP: 7.4
 * Network: true
 * Text Domain: selvedge
 * Update URI: false
 */

declare(strict_types=1);

namespace Selvedge;

defined('ABSPATH') || exit;

const PLUGIN_FILE = __FILE__;

spl_autoload_register(static function (string $class): void {
    if (strpos($class, 'Selvedge\\') === 0) {
        include __DIR__ . '/src/' . strtr(substr($class, strlen('Selvedge\\')), '\\', '/') . '.php';
    }
});

(static function (): void {
    $rendersPage = Read\Response::mayBeCached();
    $watch = new Read\Watch($rendersPage);
    Write\Hooks::register(new Write\Changes($watch->callers, $rendersPage ? $watch->page : null));
    if ($rendersPage) {
        Read\Response::begin($watch);
    } else {
        Visitor::restoreAddress();
    }
})();

// Much may have been made and read while the plugin was not active.
register_activation_hook(__FILE__, static fn() => OwnRows::delete(Registry::NAMES_ROW));
add_filter('pre_update_option_active_plugins', [Setup::class, 'withOursFirst']);
// Polylang then sets its cookie by a script, and has the front page that chooses a language not stored.
add_filter('pll_is_cache_active', '__return_true');

add_action('rest_api_init', [Admin\Notices::class, 'addRoute']);
// The toolbar is also shown outside wp-admin.
add_action('init', static function (): void {
    if (is_user_logged_in()) {
        Admin\Toolbar::register();
        Admin\Notices::register();
        Admin\SettingsPage::register();
    }
});
