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
        $file = __DIR__ . '/src/' . strtr(substr($class, strlen('Selvedge\\')), '\\', '/') . '.php';
        is_file($file) && require $file;
    }
});

Write\Hooks::register();

if (Read\Response::mayBeCached()) {
    Read\Response::begin();
}

// The toolbar and the block editor's check are used outside wp-admin, but only by users who are logged in.
add_action('init', static function (): void {
    if (is_user_logged_in()) {
        Admin\Toolbar::register();
        Admin\Notices::register();
        Admin\SettingsPage::register();
    }
});
