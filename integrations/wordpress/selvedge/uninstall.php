<?php

declare(strict_types=1);

defined('WP_UNINSTALL_PLUGIN') || exit;

require_once __DIR__ . '/src/Settings.php';
require_once __DIR__ . '/src/Outbox.php';

delete_site_option(Selvedge\Settings::OPTION);
Selvedge\Outbox::discard(Selvedge\Outbox::kept());
wp_clear_scheduled_hook(Selvedge\Outbox::RETRY_EVENT);
