<?php

// Loads WordPress for a script whose first arguments are its folder and its host.

declare(strict_types=1);

$_SERVER = ['HTTP_HOST' => $argv[2], 'SERVER_NAME' => '127.0.0.1', 'REQUEST_URI' => '/'] + $_SERVER;
require "$argv[1]/wp-load.php";
require_once ABSPATH . 'wp-admin/includes/admin.php';
require_once ABSPATH . 'wp-admin/includes/upgrade.php';
