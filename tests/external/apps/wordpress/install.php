<?php

// Installs WordPress. Its argument is the administrator’s password.

declare(strict_types=1);

define('WP_INSTALLING', true);
define('WP_SITEURL', "http://$argv[2]");
require __DIR__ . '/load.php';

wp_install('The Daily Test', 'admin', 'admin@example.com', true, '', $argv[3]);
update_option('permalink_structure', '/%postname%/');
delete_option('rewrite_rules');
echo 'null';
