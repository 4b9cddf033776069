<?php

declare(strict_types=1);

defined('WP_UNINSTALL_PLUGIN') || exit;

foreach (['Causes', 'Outbox', 'OwnRows', 'RecentPurges', 'Registry', 'Settings'] as $class) {
    require_once __DIR__ . "/src/$class.php";
}

delete_site_option(Selvedge\Settings::OPTION);
Selvedge\Outbox::discard(Selvedge\Outbox::kept());
Selvedge\OwnRows::delete(Selvedge\Registry::NAMES_ROW, Selvedge\Registry::CHECKED_ROW);
Selvedge\OwnRows::delete(Selvedge\Causes::ROW, Selvedge\RecentPurges::ROW);
wp_clear_scheduled_hook(Selvedge\Outbox::RETRY_EVENT);
